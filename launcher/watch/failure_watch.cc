#include "launcher/watch/failure_watch.h"

#include <algorithm>
#include <utility>

#include "diagnostics/model/situation.h"

namespace rankwatch {
namespace {

constexpr Millis kStartFailureTimeout = 3s;  // for the other nodes to tell of their problems too
constexpr Millis kCulpritTimeout = 4s;       // for the rank that the victims lost to finish dying
constexpr Millis kSettling = 300ms;          // for ranks that fail at the same moment

}  // namespace

// The process waits, with its connections open, so the other ranks are still where they were.
void FailureWatch::on_dying(Node node, const Dying& dying) {
  const auto release = [this, node, dying] { fleet_.send(node, Release{dying.pid}); };
  if (model_.run.stopping || (model_.run.is_over() && dying.signal == 0)) {
    release();
  } else if (dying.signal == 0 && snapshots_.is_taking(Occasion::failure)) {
    held_.emplace_back(release);
  } else {
    snapshots_.take(Occasion::failure, "", [this, release](int /*number*/) {
      release();
      for (const auto& other : std::exchange(held_, {})) other();
    });
  }
}

// PyTorch's watchdog aborts the communicator next, and the waiting ranks then leave their calls.
void FailureWatch::on_watchdog_timeout() {
  if (model_.run.is_over() || snapshots_.is_taking(Occasion::failure) || has_recent_snapshot()) return;
  snapshots_.take(Occasion::failure, "", [this](int /*number*/) {
    for (const auto& release : std::exchange(held_, {})) release();
  });
}

void FailureWatch::on_failure() {
  if (failed_at_ || model_.run.stopping) return;
  failed_at_ = journal_.now();
  if (!model_.run.launched || !model_.run.start_failures.empty() ||
      (has_recent_snapshot() && !model_.run.dying.empty()))
    return;
  snapshots_.take(Occasion::failure, "", [this](int /*number*/) {
    for (const auto& release : std::exchange(held_, {})) release();
    on_snapshot_();
  });
}

bool FailureWatch::has_recent_snapshot() const {
  const auto* last = model_.snapshots.last(Occasion::failure);
  return last != nullptr && journal_.now() - last->time < 2 * kCulpritTimeout;
}

// A rank's first process has said that it is about to die, and has not ended yet.
bool FailureWatch::has_dying_rank() const {
  const auto& pids = model_.layout.pids;
  for (const auto& [rank, processes] : model_.run.dying) {
    if (model_.run.ends.contains(rank) || !pids.contains(rank)) continue;
    const auto is_first = [pid = pids.at(rank)](const Seen<Dying>& one) { return one.event.pid == pid; };
    if (std::any_of(processes.begin(), processes.end(), is_first)) return true;
  }
  return false;
}

bool FailureWatch::has_learnt_enough() const {
  if (!failed_at_) return false;
  const auto& run = model_.run;
  const auto waited = journal_.now() - *failed_at_;
  if (!run.start_failures.empty() || !run.launched) {
    const auto unreachable = std::count_if(run.start_failures.begin(), run.start_failures.end(),
                                           [](const auto& failure) { return failure.event.unreachable; });
    return answers_() + unreachable >= model_.manifest.nodes.size() || waited >= kStartFailureTimeout;
  }
  if (snapshots_.is_taking(Occasion::failure)) return false;
  if (std::ssize(run.ends) == model_.layout.world_size() || !run.lost_nodes.empty() || waited >= kCulpritTimeout)
    return true;
  return waited >= kSettling && !has_dying_rank() && !Situation{model_}.has_only_victims();
}

}  // namespace rankwatch
