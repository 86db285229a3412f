#include "diagnostics/model/blocker.h"

#include <algorithm>

#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/model/stacks/frames.h"
#include "diagnostics/model/stacks/threads.h"

namespace rankwatch {
namespace {

std::vector<ThreadView> chain_of(const Snapshot* snapshot, Rank rank) {
  if (snapshot == nullptr || !snapshot->ranks.contains(rank)) return {};
  return chain_to_blocking_thread(snapshot->processes_of(rank));
}

Blocker::Helper helper_of(const ThreadView& view, const ThreadView& waiter) {
  using Kind = Blocker::Helper::Kind;
  const auto& process = *view.process;
  if (view.process == waiter.process) return {Kind::thread, view.thread->tid};
  if (any_has_trait(view.frames, FrameTrait::works_for_loader)) return {Kind::loader_worker, process.pid};
  return {Kind::child, process.pid, process.command.empty() ? process.name : process.command};
}

}  // namespace

ShownStack stack_of(const Snapshot* snapshot, Rank rank, const RankState& polled) {
  const auto chain = chain_of(snapshot, rank);
  // A helper program has none of the user's code, so the line that waits for it says more.
  const auto with_own = std::find_if(chain.rbegin(), chain.rend(),
                                     [](const ThreadView& view) { return !own_frames(view.frames).empty(); });
  // A rank that has timed out since the poll is already on its way out.
  const bool has_left = with_own == chain.rend() && !polled.own_frames.empty();
  if (chain.empty() || chain.back().frames.empty() || has_left) return {polled.own_frames, rank};
  const auto& view = with_own != chain.rend() ? *with_own : chain.back();
  if (snapshot->ranks.at(rank).processes_like) return {view.frames, rank};
  return {view.frames, rank, view.process->pid, view.thread->tid == view.process->pid ? 0 : view.thread->tid};
}

Blocker blocker_of(const Snapshot* snapshot, Rank rank, const RankState& polled) {
  const auto chain = chain_of(snapshot, rank);
  Blocker blocker{.call = chain.empty() ? polled.sleep : chain.back().thread->call,
                  .in_kernel = !chain.empty() && chain.back().thread->state == "D"};
  if (polled.stopped) blocker.call.reset();
  for (std::size_t index = 1; index < chain.size(); ++index)
    blocker.helpers.push_back(helper_of(chain[index], chain[index - 1]));
  return blocker;
}

}  // namespace rankwatch
