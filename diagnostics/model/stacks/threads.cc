#include "diagnostics/model/stacks/threads.h"

#include <algorithm>

#include "common/base/text.h"
#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/model/stacks/frames.h"

namespace rankwatch {
namespace {

bool is_main(const Strand& strand) { return strand.thread == &strand.process->threads.front(); }

// In one of these functions of the standard library, or of a loader.
bool sleeps_in(const Strand& strand, Words functions) {
  const auto call = library_call(strand.frames);
  return strand.thread->call && std::any_of(call.begin(), call.end(), [&](const Frame& frame) {
           return frame.module.empty() && is_one_of(frame.function, functions) &&
                  contains_any(frame.file, {"/threading.py", "/queue.py", "/concurrent/futures/", "/multiprocessing/",
                                            "/subprocess.py", "/torch/utils/data/"});
         });
}

bool naps(const Strand& strand) {
  const auto& call = strand.thread->call;
  return call && call->timeout && *call->timeout < 1min;
}

bool may_wait_for(const Strand& waiter, const Strand& other) {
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
auto weight_of(const Strand& strand) {
  const auto& call = strand.thread->call;
  const bool communicates =
      library_wait(strand.frames, call.has_value()).wait != Wait::none || (call && !call->local_peers.empty());
  // Of the threads that queue for a lock, the holder has gone furthest.
  return std::tuple{communicates, !own_frames(strand.frames).empty(), !naps(strand), own_frames(strand.frames).size(),
                    strand.process->threads.size()};
}

}  // namespace

bool joins(const Strand& strand) {
  const auto is_native_join = [](const Frame& frame) {
    return contains_any(frame.function, {"pthread_join", "pthread_clockjoin", "std::thread::join"});
  };
  return sleeps_in(strand, {"join", "_shutdown", "result", "as_completed", "communicate"}) ||
         std::any_of(strand.thread->native.begin(), strand.thread->native.end(), is_native_join);
}

std::vector<Strand> strands_of(const RankStacks& rank) {
  std::vector<Strand> strands;
  for (const auto& process : rank.processes) {
    for (const auto& thread : process.threads)
      strands.push_back({&process, &thread, since_fork(merged_frames(thread))});
  }
  return strands;
}

std::vector<Strand> chain_to_lead(const RankStacks& rank) {
  auto rest = strands_of(rank);
  std::vector<Strand> chain;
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
