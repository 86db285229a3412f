#include "diagnostics/verdict/wording/watchdogs.h"

#include <algorithm>

#include "diagnostics/knowledge/names.h"

namespace rankwatch {
namespace {

constexpr std::int64_t kCallsOfStart = 10;  // DDP compares and broadcasts its parameters in about so many

}  // namespace

void add_timed_out_call(const Subject& subject, Wording& wording) {
  const auto& output = subject.model().output;
  const auto& lines = output.timed_out_calls;
  if (lines.empty() || subject.model().coverage.exits) return;
  const auto call = lines.begin()->second.call.value_or(Collective{});
  const auto is_in_that_call = [&](const auto& entry) {
    const auto& own = entry.second.call;
    return own && own->sequence == call.sequence && own->call == call.call && own->sizes == call.sizes;
  };
  if (!std::all_of(lines.begin(), lines.end(), is_in_that_call) ||
      mentions_any(call.call, "watchdog-calls-between-two-ranks"))
    return;
  // A rank that is stuck prints nothing, so a log that does not state the job's size may never mention it.
  const bool are_all = output.logs.states_world_size && std::ssize(lines) == subject.layout().world_size();
  if (are_all && lines.size() > 1 && subject.finding.ranks.empty()) {
    wording.summary = strf("{} timed out in the same call, {} #{}", subject.who(), call.call, call.sequence);
    wording.advice = call.sequence <= kCallsOfStart ? advice("find-unusable-path") : advice("find-stuck-gpu-or-link");
  } else if (call.call == "ALLREDUCE" && call.sizes == "1") {
    wording.advice += " " + advice("find-work-before-barrier");
  }
}

}  // namespace rankwatch
