#include "diagnostics/reports/platform_report.h"

#include "common/base/strf.h"
#include "diagnostics/verdict/restart.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLongestPart = 2000;  // Kubernetes keeps 4,096 bytes of a termination message

}  // namespace

std::string retry_report(const JobModel& model, const Verdict& verdict) {
  std::set<std::string> hosts;
  for (const Node node : is_fault_of_nodes(verdict.cause) ? verdict.nodes : std::set<Node>{})
    hosts.insert(model.layout.host_of(node));
  const auto list = join({hosts.begin(), hosts.end()}, ",");
  return strf("class={}\nretry={}\nexclude={}\n", name_of(verdict.cause),
              may_pass_on_retry(verdict.cause) ? "yes" : "no", list.empty() ? "" : shell_quoted(list));
}

std::string short_report(const Verdict& verdict) {
  if (verdict.cause == Cause::none) return {};
  return strf("{} ({}): {}\n{}\n", name_of(verdict.cause), name_of(verdict.confidence),
              shortened(one_line(verdict.summary), kLongestPart), shortened(printable(verdict.advice), kLongestPart));
}

}  // namespace rankwatch
