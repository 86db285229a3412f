#include "diagnostics/model/stacks/threads.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "common/records/code_origin.h"
#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/model/stacks/frames.h"

namespace rankwatch {
namespace {

bool is_main(const ThreadView& view) { return view.thread == &view.process->threads.front(); }

bool sleeps_in(const ThreadView& view, FrameTrait trait) {
  return view.thread->call && any_has_trait(library_call(view.frames), trait);
}

bool naps(const ThreadView& view) {
  const auto& call = view.thread->call;
  return call && call->timeout && *call->timeout < 1min;
}

bool is_in_backward(const ThreadView& view) { return library_wait(view.frames, true).call == "backward"; }

// Every program in Go sleeps in the language's runtime, which is linked into its own binary.
bool has_own_code(const ThreadView& view) {
  return std::any_of(view.frames.begin(), view.frames.end(),
                     [](const Frame& frame) { return is_own_code(frame) && frame.function != "runtime"; });
}

bool talks_to_ranks(const ThreadView& view) {
  const auto& call = view.thread->call;
  return library_wait(view.frames, true).wait != Wait::none || any_has_trait(view.frames, FrameTrait::polls) ||
         (call && !(call->connections.empty() && call->local_peers.empty()));
}

// A container's runtime or init waits for a signal or on another thread, and its call does not name the child. If it
// is setuid, it cannot be read at all.
bool may_be_wrapper(const ThreadView& main, const std::vector<ThreadView>& threads) {
  const auto& call = main.thread->call;
  const bool idles = call ? is_one_of(call->name, {"futex", "poll", "pause", "wait"})
                          : main.frames.empty() && main.thread->state == "S";
  return idles && main.process->python_version.empty() &&
         std::none_of(threads.begin(), threads.end(),
                      [&](const ThreadView& view) { return view.process == main.process && talks_to_ranks(view); });
}

// Each wrapper, with its child that leads to the job. Unlike a rank that has started a helper, a wrapper does not talk
// to other ranks, and the process below it has more of the user's code than it has itself.
std::map<Pid, Pid> wrapped_children(const std::vector<ThreadView>& threads) {
  std::map<Pid, const ThreadView*> mains;
  for (const auto& view : threads) {
    if (is_main(view)) mains[view.process->pid] = &view;
  }
  std::map<Pid, Pid> children;
  for (const auto& job : threads) {
    if (!is_main(job) || mains.size() == 1 || (!has_own_code(job) && !talks_to_ranks(job))) continue;
    const bool is_surely_job = !job.thread->python.empty() || talks_to_ranks(job);
    for (const auto* process = job.process; mains.contains(process->parent);) {
      const auto& parent = *mains.at(process->parent);
      if (!may_be_wrapper(parent, threads) || (has_own_code(parent) && !is_surely_job)) break;
      if (!children.emplace(parent.process->pid, process->pid).second) break;
      process = parent.process;
    }
  }
  return children;
}

bool may_wait_for(const ThreadView& waiter, const ThreadView& other) {
  const bool is_child = is_main(other) && other.process->parent == waiter.process->pid;
  const bool runs_own_code = library_call(other.frames).size() < other.frames.size();
  // Hooks and custom functions run on a thread of autograd's.
  if (is_in_backward(waiter)) return runs_own_code && other.process == waiter.process && runs_backward(other);
  if (const auto& call = waiter.thread->call) {
    if (call->holder) return false;
    if (call->name == "wait" && is_child) return true;
    const bool shares_pipe =
        is_main(other) && std::count(call->helpers.begin(), call->helpers.end(), other.process->pid) > 0;
    if (shares_pipe && (runs_own_code || is_child)) return true;
  }
  if (!runs_own_code || (!is_child && other.process != waiter.process)) return false;
  if (joins(waiter) || is_serving(waiter)) return true;
  if (waiter.thread->call && waiter.thread->call->has_request) return !naps(other);
  if (sleeps_in(waiter, FrameTrait::awaits_loader)) return is_child;
  // A queue does not say who fills it, but a monitor or another consumer is unlikely to.
  return sleeps_in(waiter, FrameTrait::takes_from_queue) && !naps(other) &&
         !sleeps_in(other, FrameTrait::takes_from_queue);
}

// Of several threads that may be awaited, one that talks to other ranks comes first. Next is one that works or is
// stuck, before one that idles. Of threads that queue for a lock, the holder has the deepest stack.
auto precedence_of(const ThreadView& view) {
  const auto& call = view.thread->call;
  const bool communicates =
      library_wait(view.frames, call.has_value()).wait != Wait::none || (call && !call->local_peers.empty());
  const auto depth = own_frames(view.frames).size();
  return std::tuple{communicates, depth > 0, !naps(view), depth, view.process->threads.size()};
}

}  // namespace

bool joins(const ThreadView& view) {
  return sleeps_in(view, FrameTrait::joins) || any_has_trait(view.thread->native, FrameTrait::joins);
}

bool runs_backward(const ThreadView& view) {
  return view.thread->name.starts_with("pt_autograd") || any_has_trait(view.thread->native, FrameTrait::runs_backward);
}

bool is_serving(const ThreadView& view) { return any_has_trait(library_call(view.frames), FrameTrait::serves); }

std::vector<ThreadView> threads_of(const RankStacks& rank) {
  std::vector<ThreadView> views;
  for (const auto& process : rank.processes) {
    for (const auto& thread : process.threads) views.push_back({&process, &thread, since_fork(merged_frames(thread))});
  }
  return views;
}

std::vector<ThreadView> chain_to_blocking_thread(std::vector<ThreadView> threads) {
  const auto wrapped = wrapped_children(threads);
  std::vector<ThreadView> chain;
  for (auto next = threads.begin(); next != threads.end();) {
    chain.push_back(std::move(*next));
    threads.erase(next);
    const auto& last = chain.back();
    if (library_wait(last.frames, true).wait != Wait::none && !is_serving(last) && !is_in_backward(last)) break;
    next = threads.end();
    const auto child = wrapped.find(last.process->pid);
    for (auto other = threads.begin(); other != threads.end(); ++other) {
      const bool is_wrapped = child != wrapped.end() && child->second == other->process->pid && is_main(*other);
      if ((is_wrapped || may_wait_for(last, *other)) &&
          (next == threads.end() || precedence_of(*other) > precedence_of(*next)))
        next = other;
    }
  }
  return chain;
}

}  // namespace rankwatch
