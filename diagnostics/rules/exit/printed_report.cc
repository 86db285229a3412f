// A log holds a report of rankwatch's, which watched the job and so had more to go on than the log has.
#include <limits>

#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::printed_report(const Situation& situation) {
  const auto& report = situation.model.output.report;
  if (!report) return {};
  return {{.cause = named<Cause>(report->cause).value_or(Cause::unknown),
           .confidence = named<Confidence>(report->confidence).value_or(Confidence::possible),
           .weight = std::numeric_limits<int>::max(),
           .ranks = {report->ranks.begin(), report->ranks.end()},
           .cites = {cite_line(*report)},
           .details = details::Report{&*report}}};
}

}  // namespace rankwatch
