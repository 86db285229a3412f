#include "launcher/coordinator/policy_request.h"

#include <algorithm>

#include "common/base/json.h"
#include "common/base/strf.h"
#include "launcher/coordinator/control.h"

namespace rankwatch {
namespace {

constexpr std::string_view kSetWord = "set ";  // starts the request and its answer

struct PolicyAnswer {
  Policy policy;
  std::string refusal;
  RANKWATCH_FIELDS(policy, refusal)
};

Policy changed(Policy policy, const PolicyChange& change) {
  policy.hang_timeout = change.hang_timeout.value_or(policy.hang_timeout);
  policy.busy_timeout = change.busy_timeout.value_or(std::max(policy.busy_timeout, change.hang_timeout.value_or(0ms)));
  policy.node_timeout = change.node_timeout.value_or(policy.node_timeout);
  policy.on_hang = change.on_hang.value_or(policy.on_hang);
  auto& waits = policy.expected_waits;
  if (change.forgets_waits) waits.clear();
  for (const auto& glob : change.expected_waits) {
    if (std::find(waits.begin(), waits.end(), glob) == waits.end()) waits.push_back(glob);
  }
  return policy;
}

std::string why_refused(const JobModel& model, const Policy& first, const PolicyChange& change) {
  if (model.manifest.is_attached()) return "`attach` watches only for a moment, with the time-outs that it was given";
  if (!model.run.launched || model.run.stopping)
    return model.run.stopping ? "the job is ending" : "the job has not started yet";
  if (model.manifest.is_guest && change.on_hang.value_or(OnHang::report) != OnHang::report &&
      change.on_hang != first.on_hang)
    return "`rankwatch watch` ends its command only if it was itself started with --on-hang kill, and never restarts "
           "it";
  if (change.on_hang == OnHang::restart && first.max_restarts == 0)
    return "--on-hang restart needs a run that was started with --max-restarts";
  return {};
}

}  // namespace

std::optional<Policy> ask_to_change_policy(const std::string& directory, const PolicyChange& change, Millis timeout) {
  const auto line = ask_coordinator(directory, std::string{kSetWord} + json::stored(change), timeout);
  if (!line) return std::nullopt;
  if (!line->starts_with(kSetWord)) throw Error{"the run was started by an earlier rankwatch, which cannot change it"};
  const auto answer = json::from_text<PolicyAnswer>(line->substr(kSetWord.size()));
  if (!answer.refusal.empty()) throw Error{"nothing was changed: " + answer.refusal};
  return answer.policy;
}

std::optional<std::string> answer_policy_request(Journal& journal, Members& fleet, const Policy& first,
                                                 std::string_view line) {
  if (!line.starts_with(kSetWord)) return std::nullopt;
  const auto change = json::from_text<PolicyChange>(line.substr(kSetWord.size()));
  const PolicyAnswer answer{changed(journal.model().policy(), change), why_refused(journal.model(), first, change)};
  if (answer.refusal.empty()) {
    journal.record({}, PolicyChanged{answer.policy});
    fleet.send_to_all(Retime{sample_interval(answer.policy), answer.policy.node_timeout});
  }
  return std::string{kSetWord} + json::stored(answer);
}

}  // namespace rankwatch
