// Jobs that move, but slower than they should.
#include <variant>

#include "diagnostics/import/parsers/nccl_tests.h"
#include "diagnostics/verdict/wording/wording.h"

namespace rankwatch {

Wording word(const Subject& subject, const details::SlowRank& values) {
  const auto& ranks = subject.finding.ranks;
  auto reason = subject.where().empty() ? "" : ", and it spends the extra time" + subject.where();
  if (values.is_crowded) reason = ", because its host is crowded";
  return {.summary = strf("{} slow{} the job: the others wait {:.0f}% of the time or more{}", subject.who(),
                          ranks.size() == 1 ? "s" : "", 100 * values.others_waiting, reason),
          .evidence = {strf("{} was waiting in {:.0f}% of {} stack samples, the last at {} into the run",
                            name_ranks({*ranks.begin()}), 100 * values.own_waiting, values.samples,
                            format_duration(values.last_round)),
                       values.is_crowded ? strf("it was ready to run but had no processor {:.0f}% of the time",
                                                100 * values.without_processor)
                                         : "it was no shorter of processors than the others"},
          .advice = values.is_crowded ? advice("unload-host") : advice("compare-slow-code")};
}

Wording word(const Subject& subject, const details::SlowLink& values) {
  const auto& nodes = subject.finding.nodes;
  Wording wording{.summary = strf("the link {} {} slows the job: data queues up there, and nowhere else",
                                  nodes.size() == 1 ? "of" : "between", name_hosts(subject.layout(), nodes)),
                  .advice = advice("check-slow-link")};
  for (const auto& link : values.links) {
    wording.evidence.push_back(strf("data from {} to {} queued up in each of {} rounds of samples",
                                    subject.layout().host_of(link.from), subject.layout().host_of(link.to),
                                    values.rounds));
  }
  return wording;
}

Wording word(const Subject& /*subject*/, const details::Decay& values) {
  return {.summary = strf("the job's pace has decayed since {} into the run: its ranks exchange {:.0f}% of the bytes a "
                          "second that they did at first",
                          format_duration(values.since), 100 * values.share)};
}

Wording word(const Subject& subject, const details::Benchmark& /*values*/) {
  const auto& model = subject.model();
  // The last line of a job that has finished holds the result already.
  return {
      .summary = "nccl-tests: " + describe(model.setup.nccl_benchmark->event),
      .is_worth_a_line = !model.run.stopping || !std::holds_alternative<details::NoFailure>(subject.verdict.details)};
}

}  // namespace rankwatch
