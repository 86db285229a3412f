#include "launcher/guest/outside_signals.h"

#include <csignal>

namespace rankwatch {
namespace {

constexpr Millis kLongestShutdown = 2min;
constexpr Millis kBeforeSchedulersKill = 15s;  // Slurm and Kubernetes send SIGKILL after 30 s
constexpr Millis kSameSignal = 250ms;  // one node's rank may be heard to end before another's signal is heard of

}  // namespace

// Launchers end the other copies once one has failed.
bool OutsideSignals::is_aftermath() const {
  const auto& run = journal_.model().run;
  return run.stopping || !run.lost_nodes.empty() ||
         (run.is_over() && !run.evicted && journal_.now() - run.now > kSameSignal);
}

void OutsideSignals::on(Node node, const SignalPassed& passed) {
  record_(node, passed);
  if (is_aftermath() || (passed.signal != SIGTERM && passed.signal != SIGINT && passed.signal != SIGHUP)) return;
  signal_ = passed.signal;
  signalled_at_ = journal_.now();
  // Where only some copies get it, the verdict is to name them.
  if (signal_ == SIGTERM && journal_.model().commands.layout.pids.size() > 1)
    evictions_.try_emplace(node, Evicted{.platform = "SIGTERM"});
}

void OutsideSignals::on(Node node, const Evicted& evicted) {
  if (is_aftermath()) return;
  evictions_[node] = evicted;
  is_from_scheduler_ = true;
}

void OutsideSignals::before_end() {
  const int signal = std::exchange(signal_, 0);
  const auto evictions = std::exchange(evictions_, {});
  is_from_scheduler_ = false;
  if (signal == 0 || journal_.now() - signalled_at_ > kLongestShutdown) return;
  for (const auto& [node, evicted] : evictions) record_(node, evicted);
  if (evictions.empty() && !journal_.model().run.is_over()) record_({}, Stopping{StopCause::signal, signal});
}

void OutsideSignals::tick() {
  if (signal_ == 0) return;
  if (journal_.model().run.is_over() || (is_from_scheduler_ && journal_.now() - signalled_at_ > kBeforeSchedulersKill))
    before_end();
}

}  // namespace rankwatch
