// A rank that holds the job up has printed an error since the job last moved. It may have ended a thread that the rank
// needs, or have been caught in a way that took the rank on another path.
#include <algorithm>

#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::error_before_hang(const Situation& situation) {
  if (!situation.is_hung()) return {};
  const auto& suspects = situation.stall->suspects;
  const auto last = std::find_if(situation.events.rbegin(), situation.events.rend(), [&](const LogEvent* event) {
    // An error without a time comes from the end of a stream, and may be of any age unless it ended a thread.
    const bool is_recent = event->last.time || event->in_thread;
    return event->has_traceback && event->role() == MessageRole::cause && is_recent &&
           suspects.contains(event->source.rank.value_or(-1));
  });
  const auto stands = [&](const StandingError& error) { return error.event == *last; };
  if (last == situation.events.rend() || std::any_of(situation.errors.begin(), situation.errors.end(), stands))
    return {};
  const auto& event = **last;
  return {{.cause = Cause::exception,
           .role = FindingRole::context,
           .witnesses = {*event.source.rank},
           .line = event.in_thread ? quote(event) : QuotedLine{},
           .cites = {cite_line(event)},
           .details = details::ErrorBeforeHang{&event}}};
}

}  // namespace rankwatch
