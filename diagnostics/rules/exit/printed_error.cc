// A rank, a library or the system has printed an error that says what went wrong, and the job did not survive it.
#include <algorithm>

#include "diagnostics/knowledge/names.h"
#include "diagnostics/rules/exit/grouping.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {
namespace {

// When Ray takes a finished job down, it kills an actor's children before the actor. A signal handler then raises an
// error in the loop in which the actor waits for tasks. If the job still needed the actor, its caller would fail too.
bool ends_only_an_idle_worker(const Situation& situation, const StandingError& error) {
  const auto& frames = error.event->frames;
  if (error.time || frames.size() < 2 || !is_listed(frames[1].function, "loops-of-idle-workers") ||
      !mentions_any(frames[1].file, "files-of-idle-workers"))
    return false;
  return std::none_of(situation.errors.begin(), situation.errors.end(), [&](const StandingError& other) {
    return is_before(error.event->last, other.event->last) && other.event->text != error.event->text &&
           (other.event->is_uncaught || other.role == MessageRole::aftermath);
  });
}

}  // namespace

Findings rules::printed_error(const Situation& situation) {
  return findings_of_errors(situation, [&](const StandingError& error) {
    const auto* signature = error.event->signature;
    return error.role == MessageRole::cause && weight_of(error) >= kWeightOfMention &&
           error.event->cause() != Cause::preempted && (signature == nullptr || signature->repeats == 0) &&
           !ends_only_an_idle_worker(situation, error);
  });
}

}  // namespace rankwatch
