#include "diagnostics/model/program/held_lock.h"

#include <algorithm>

#include "diagnostics/model/stacks/threads.h"

namespace rankwatch {
namespace {

constexpr std::string_view kHeldBy = "held by thread ";

struct AwaitedLock {
  std::string name;
  int holder = 0;
};

bool is_lock(const Variable& variable) { return starts_with_any(variable.value, {"<lock", "<RLock"}); }

bool holds(const SourceCode& source, const FrameVariables& frame, const Variable& lock) {
  const auto held = source.held_at(frame.file, frame.line);
  return std::any_of(frame.variables.begin(), frame.variables.end(), [&](const Variable& variable) {
    const auto is_taken = [&](const Identifiers& names) {
      return names_variable(names, identifiers_in(variable.name));
    };
    return variable.value == lock.value && std::any_of(held.begin(), held.end(), is_taken);
  });
}

int holder_of(const SourceCode& source, const RankStacks& stacks, Pid pid, const Variable& lock) {
  if (const auto at = lock.value.find(kHeldBy); at != std::string::npos)
    return std::atoi(lock.value.c_str() + at + kHeldBy.size());
  const auto frame = std::find_if(stacks.variables.begin(), stacks.variables.end(), [&](const FrameVariables& one) {
    return one.pid == pid && holds(source, one, lock);
  });
  return frame != stacks.variables.end() ? frame->tid : 0;
}

std::optional<AwaitedLock> awaited_by(const SourceCode& source, const RankStacks& stacks, const ThreadView& view) {
  const auto& thread = *view.thread;
  if (!thread.call || thread.call->name != "futex") return std::nullopt;
  if (thread.call->lock_owner != 0) return AwaitedLock{"", thread.call->lock_owner};
  const auto frame = std::find_if(stacks.variables.begin(), stacks.variables.end(), [&](const FrameVariables& one) {
    return one.pid == view.process->pid && one.tid == thread.tid;
  });
  if (frame == stacks.variables.end()) return std::nullopt;
  const auto line = join(source.around(frame->file, frame->line, 0, 0).lines, "");
  if (!trim(line).starts_with("with ") && !contains(line, ".acquire(")) return std::nullopt;
  for (const auto& variable : frame->variables) {
    if (!is_lock(variable) || !names_variable(identifiers_in(line), identifiers_in(variable.name))) continue;
    // On a line that takes two locks, the thread may hold the first already.
    const int holder = holder_of(source, stacks, frame->pid, variable);
    if (holder != 0 && (holder != thread.tid || variable.value.starts_with("<lock")))
      return AwaitedLock{variable.name, holder};
  }
  return std::nullopt;
}

}  // namespace

std::optional<HeldLock> held_lock_of(const JobModel& model, const Snapshot* snapshot, Rank rank) {
  if (snapshot == nullptr || !snapshot->ranks.contains(rank)) return std::nullopt;
  const auto& stacks = snapshot->ranks.at(rank);
  const auto threads = threads_of(stacks);
  const auto chain = chain_to_blocking_thread(threads);
  const auto lock = chain.empty() ? std::nullopt : awaited_by(model.program.source, stacks, chain.back());
  if (!lock) return std::nullopt;
  const auto& waiter = chain.back();
  const auto holder = std::find_if(threads.begin(), threads.end(), [&](const ThreadView& view) {
    return view.process == waiter.process && view.thread->tid == lock->holder;
  });
  if (holder == threads.end()) return std::nullopt;
  const auto next = awaited_by(model.program.source, stacks, *holder);
  const Pid pid = holder->process->pid;
  return HeldLock{.name = lock->name,
                  .holder = {holder->frames, rank, pid, lock->holder == pid ? 0 : lock->holder},
                  .holder_tid = lock->holder,
                  .is_own = lock->holder == waiter.thread->tid,
                  .is_deadlock = next && next->holder == waiter.thread->tid};
}

}  // namespace rankwatch
