#include "agent/observe/unasked_stacks.h"

#include <algorithm>

namespace rankwatch {
namespace {

constexpr Millis kSameFailure = 1min;
constexpr int kMostOfOneFailure = 3;

}  // namespace

// Ranks that exit after the first are most often its victims. A crash is worth stacks of its own.
void UnaskedStacks::check() {
  const auto held = inrank_.held();
  if (held.empty() || is_taking_) return;
  const auto release = [this, held] {
    is_taking_ = false;
    for (const auto& [pid, signal] : held) inrank_.release(pid);
  };
  if (!taken_at_ || monotonic_now() - *taken_at_ > kSameFailure) taken_lately_ = 0;
  const bool has_crash = std::any_of(held.begin(), held.end(), [](const auto& entry) { return entry.second != 0; });
  if (taken_lately_ >= (has_crash ? kMostOfOneFailure : 1)) return release();
  ++taken_lately_;
  taken_at_ = monotonic_now();
  is_taking_ = true;
  observer_.take({.snapshot = kUnaskedSnapshot, .with_recorders = true, .access = {.reads_variables = true}}, release);
}

}  // namespace rankwatch
