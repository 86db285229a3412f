#include "diagnostics/model/blocker.h"

#include <algorithm>

#include "common/base/strf.h"
#include "diagnostics/model/stacks/frames.h"
#include "diagnostics/model/stacks/threads.h"

namespace rankwatch {
namespace {

std::vector<Strand> chain_of(const Snapshot* snapshot, Rank rank) {
  return snapshot != nullptr && snapshot->ranks.contains(rank) ? chain_to_lead(snapshot->processes_of(rank))
                                                               : std::vector<Strand>{};
}

std::string name_strand(const Strand& strand, const Strand& waiter) {
  if (strand.process == waiter.process) return strf("its thread {}", strand.thread->tid);
  const bool loads = std::any_of(strand.frames.begin(), strand.frames.end(),
                                 [](const Frame& frame) { return contains(frame.file, "/torch/utils/data/"); });
  if (loads) return strf("its loader worker {}", strand.process->pid);
  const auto& command = strand.process->command;
  return strf("its child {} ({})", strand.process->pid,
              shortened(printable(command.empty() ? strand.process->name : command), 80));
}

Holdup holdup_in(const SystemCall& call, bool in_kernel) {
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

void show_rank(Verdict& verdict, const Evidence& evidence, const Snapshot* snapshot, Rank rank) {
  const auto owner = evidence.name_ranks_and_hosts({rank});
  const auto chain = chain_of(snapshot, rank);
  // A helper program has none of the user's code: the line that waits for it says more.
  const auto shown = std::find_if(chain.rbegin(), chain.rend(),
                                  [](const Strand& strand) { return !own_frames(strand.frames).empty(); });
  if (!chain.empty() && !chain.back().frames.empty()) {
    const auto& strand = shown != chain.rend() ? *shown : chain.back();
    const auto thread = strand.thread->tid == strand.process->pid ? "" : strf(", thread {}", strand.thread->tid);
    const bool is_its_own = !snapshot->ranks.at(rank).processes_like;
    verdict.set_stack(strand.frames, is_its_own ? strf("{}, process {}{}", owner, strand.process->pid, thread) : owner);
  } else if (const auto& glimpse = evidence.motion.of(rank).glimpse) {
    verdict.set_stack(glimpse->own_frames, owner);
  }
}

Holdup holdup_of(const Evidence& evidence, const Snapshot* snapshot, Rank rank) {
  const auto chain = chain_of(snapshot, rank);
  const auto& glimpse = evidence.motion.of(rank).glimpse;
  Holdup holdup;
  const auto call = !chain.empty() ? chain.back().thread->call : glimpse ? glimpse->sleep : std::nullopt;
  if (call && !(glimpse && glimpse->stopped))
    holdup = holdup_in(*call, !chain.empty() && chain.back().thread->state == "D");
  if (!holdup.chain.empty()) holdup.chain = " → " + holdup.chain;
  for (std::size_t index = chain.size(); index-- > 1;)
    holdup.chain = strf(" → {}{}", name_strand(chain[index], chain[index - 1]), holdup.chain);
  return holdup;
}

}  // namespace rankwatch
