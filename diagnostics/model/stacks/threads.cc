#include "diagnostics/model/stacks/threads.h"

#include <algorithm>

#include "common/base/text.h"
#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/model/stacks/frames.h"

namespace rankwatch {
namespace {

bool is_main(const ThreadView& view) { return view.thread == &view.process->threads.front(); }

// In one of these functions of the standard library, or of a loader.
bool sleeps_in(const ThreadView& view, Words functions) {
  const auto call = library_call(view.frames);
  return view.thread->call && std::any_of(call.begin(), call.end(), [&](const Frame& frame) {
           return frame.module.empty() && is_one_of(frame.function, functions) &&
                  contains_any(frame.file, {"/threading.py", "/queue.py", "/concurrent/futures/", "/multiprocessing/",
                                            "/subprocess.py", "/torch/utils/data/"});
         });
}

bool naps(const ThreadView& view) {
  const auto& call = view.thread->call;
  return call && call->timeout && *call->timeout < 1min;
}

bool may_wait_for(const ThreadView& waiter, const ThreadView& other) {
  const bool is_child = is_main(other) && other.process->parent == waiter.process->pid;
  const bool works = !own_frames(other.frames).empty();
  if (const auto& call = waiter.thread->call) {
    if (call->holder) return false;
    if (call->name == "wait" && is_child) return true;
    if (is_main(other) && std::count(call->helpers.begin(), call->helpers.end(), other.process->pid) > 0 &&
        (works || is_child))
      return true;
  }
  if (!works || (!is_child && other.process != waiter.process)) return false;
  if (joins(waiter) || is_serving(waiter.frames)) return true;
  if (sleeps_in(waiter, {"_try_get_data"})) return is_child;
  // A queue does not say who fills it, but a monitor or another consumer is unlikely to.
  return sleeps_in(waiter, {"get", "next"}) && !naps(other) && !sleeps_in(other, {"get"});
}

// Of several that may be awaited: one that talks to other ranks, else one that works or is stuck, before one that
// idles.
auto weight_of(const ThreadView& view) {
  const auto& call = view.thread->call;
  const bool communicates =
      library_wait(view.frames, call.has_value()).wait != Wait::none || (call && !call->local_peers.empty());
  // Of the threads that queue for a lock, the holder has gone furthest.
  return std::tuple{communicates, !own_frames(view.frames).empty(), !naps(view), own_frames(view.frames).size(),
                    view.process->threads.size()};
}

}  // namespace

bool joins(const ThreadView& view) {
  const auto is_native_join = [](const Frame& frame) {
    return contains_any(frame.function, {"pthread_join", "pthread_clockjoin", "std::thread::join"});
  };
  return sleeps_in(view, {"join", "_shutdown", "result", "as_completed", "communicate"}) ||
         std::any_of(view.thread->native.begin(), view.thread->native.end(), is_native_join);
}

std::vector<ThreadView> threads_of(const RankStacks& rank) {
  std::vector<ThreadView> views;
  for (const auto& process : rank.processes) {
    for (const auto& thread : process.threads) views.push_back({&process, &thread, since_fork(merged_frames(thread))});
  }
  return views;
}

std::vector<ThreadView> chain_to_blocking_thread(const RankStacks& rank) {
  auto rest = threads_of(rank);
  std::vector<ThreadView> chain;
  for (auto next = rest.begin(); next != rest.end();) {
    chain.push_back(*next);
    rest.erase(next);
    const auto& last = chain.back();
    if (library_wait(last.frames, true).wait != Wait::none && !is_serving(last.frames)) break;
    next = rest.end();
    for (auto other = rest.begin(); other != rest.end(); ++other) {
      if (may_wait_for(last, *other) && (next == rest.end() || weight_of(*other) > weight_of(*next))) next = other;
    }
  }
  return chain;
}

}  // namespace rankwatch
