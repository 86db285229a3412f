#include "diagnostics/model/blocker.h"

#include <algorithm>

#include "common/base/strf.h"
#include "diagnostics/model/stacks/frames.h"
#include "diagnostics/model/stacks/threads.h"

namespace rankwatch {
namespace {

std::vector<ThreadView> chain_of(const Snapshot* snapshot, Rank rank) {
  return snapshot != nullptr && snapshot->ranks.contains(rank) ? chain_to_blocking_thread(snapshot->processes_of(rank))
                                                               : std::vector<ThreadView>{};
}

std::string name_strand(const ThreadView& view, const ThreadView& waiter) {
  if (view.process == waiter.process) return strf("its thread {}", view.thread->tid);
  const bool loads = std::any_of(view.frames.begin(), view.frames.end(),
                                 [](const Frame& frame) { return contains(frame.file, "/torch/utils/data/"); });
  if (loads) return strf("its loader worker {}", view.process->pid);
  const auto& command = view.process->command;
  return strf("its child {} ({})", view.process->pid,
              shortened(printable(command.empty() ? view.process->name : command), 80));
}

Blocker holdup_in(const SystemCall& call, bool in_kernel) {
  const auto path = printable(call.path);
  if (call.holder) {
    const auto& holder = *call.holder;
    const auto who = strf("process {} ({}){}", holder.pid, shortened(printable(holder.command), 80),
                          holder.rank ? " of " + name_ranks({*holder.rank}) : "");
    return {strf("the lock on {}, held by {}", path, who), strf("Release the lock, or end {}.", who)};
  }
  if (!call.address.empty())
    return {strf("{} on its connection to {}", call.name, call.address),
            strf("Check the service at {}, and give that call a time-out.", call.address)};
  if (!path.empty()) {
    return {strf("{} of {}", call.name, path),
            in_kernel ? "It is stuck in the kernel: check that file system or device (`dmesg`, `mount`)."
                      : strf("Find out why {} does not answer: a named pipe needs its other end, a network file system "
                             "its server.",
                             path)};
  }
  if (call.name == "sleep")
    return {call.timeout ? strf("a sleep of {}", format_duration(*call.timeout)) : "a sleep",
            "See why it sleeps there. If it polls or retries, what it waits for has not come."};
  if (call.name == "futex")
    return {"a lock, queue or event", "Look for the thread that should release it: `rankwatch stacks` shows them all."};
  if (is_one_of(call.name, {"read", "write", "recv", "send"}))
    return {strf("{} on a pipe or socket", call.name),
            "Find out why its other end does not answer, and give that call a time-out."};
  return {call.name, ""};
}

}  // namespace

void show_rank(Verdict& verdict, const JobModel& model, const Snapshot* snapshot, Rank rank) {
  const auto owner = model.name_ranks_and_hosts({rank});
  const auto chain = chain_of(snapshot, rank);
  // A helper program has none of the user's code: the line that waits for it says more.
  const auto shown = std::find_if(chain.rbegin(), chain.rend(),
                                  [](const ThreadView& view) { return !own_frames(view.frames).empty(); });
  if (!chain.empty() && !chain.back().frames.empty()) {
    const auto& view = shown != chain.rend() ? *shown : chain.back();
    const auto thread = view.thread->tid == view.process->pid ? "" : strf(", thread {}", view.thread->tid);
    const bool is_its_own = !snapshot->ranks.at(rank).processes_like;
    verdict.set_stack(view.frames, is_its_own ? strf("{}, process {}{}", owner, view.process->pid, thread) : owner);
  } else if (const auto& polled = model.timelines.of(rank).polled) {
    verdict.set_stack(polled->own_frames, owner);
  }
}

Blocker blocker_of(const JobModel& model, const Snapshot* snapshot, Rank rank) {
  const auto chain = chain_of(snapshot, rank);
  const auto& polled = model.timelines.of(rank).polled;
  Blocker blocker;
  const auto call = !chain.empty() ? chain.back().thread->call : polled ? polled->sleep : std::nullopt;
  if (call && !(polled && polled->stopped))
    blocker = holdup_in(*call, !chain.empty() && chain.back().thread->state == "D");
  if (!blocker.chain.empty()) blocker.chain = " → " + blocker.chain;
  for (std::size_t index = chain.size(); index-- > 1;)
    blocker.chain = strf(" → {}{}", name_strand(chain[index], chain[index - 1]), blocker.chain);
  return blocker;
}

}  // namespace rankwatch
