#include "diagnostics/model/stacks/rank_state.h"

#include <algorithm>

#include "common/base/text.h"
#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/model/stacks/frames.h"
#include "diagnostics/model/stacks/threads.h"

namespace rankwatch {
namespace {

constexpr Millis kLongestNap = 1s;
constexpr std::size_t kMostOwnFrames = 24;

// The name of the function, or of its caller, if that says that it waits.
std::string name_for_waiting(const Frames& own) {
  for (std::size_t depth = std::min<std::size_t>(2, own.size()); depth-- > 0;) {
    const auto& name = own[depth].function;
    if (contains_any(lower_case(name), {"barrier", "wait", "sync", "reduce", "gather", "exchange", "recv", "receive",
                                        "fence", "rendezvous", "until"}))
      return name;
  }
  return {};
}

LibraryWait wait_of(const ThreadView& lead, bool shares_memory) {
  const auto& call = lead.thread->call;
  if (auto found = library_wait(lead.frames, call.has_value()); found.wait != Wait::none) return found;
  if (call && !call->local_peers.empty()) return {Wait::local_peer, call->name};
  if (call && !call->connections.empty()) return {Wait::socket, call->name};
  if (call && call->on_listener) return {Wait::indirect, "accept"};

  const bool naps = call && call->name == "sleep" && call->timeout.value_or(0ms) <= kLongestNap;
  const auto own = own_frames(lead.frames);
  if (!shares_memory || own.empty()) return {};
  if (const auto name = name_for_waiting(own); !name.empty() && (naps || !call)) return {Wait::polling, name};
  return naps ? LibraryWait{Wait::napping, own.front().function} : LibraryWait{};
}

void add_thread(RankState& polled, const ThreadView& view, bool all_count) {
  const auto& thread = *view.thread;
  if (is_library_poller(thread) && &thread != &view.process->threads.front()) polled.library_cpu += thread.cpu;
  polled.flushing |= thread.call && thread.call->name == "fsync";
  if (polled.written_file.empty()) polled.written_file = view.process->written_file;

  const bool is_main = &thread == &view.process->threads.front();
  const bool counts = is_main || !own_frames(view.frames).empty() || (all_count && !is_library_poller(thread));
  if (!counts || is_on_library_timer(view.frames)) return;
  polled.all_wakes += thread.wakes;
  if (thread.call && thread.call->timeout)
    polled.next_timer = std::min(*thread.call->timeout, polled.next_timer.value_or(Millis::max()));
  if (polled.wait != Wait::none || is_serving(view.frames)) return;
  if (const auto found = library_wait(view.frames, false);
      found.wait == Wait::collective || found.wait == Wait::point_to_point) {
    polled.wait = Wait::indirect;
    polled.call = found.call;
  }
}

}  // namespace

RankState state_of_rank(const RankStacks& rank) {
  RankState polled{.rank = rank.rank, .shared_memory = rank.shared_memory, .communicators = rank.communicators};
  const auto chain = chain_to_blocking_thread(rank);
  if (chain.empty()) {
    polled.unreadable = true;
    return polled;
  }
  const auto& lead = chain.back();
  polled.stopped =
      std::any_of(chain.begin(), chain.end(), [](const ThreadView& view) { return view.thread->state == "T"; });
  // A thread that is stuck in the kernel shows no stack, but its state says enough.
  polled.unreadable = lead.frames.empty() && !polled.stopped && lead.thread->state != "D";
  polled.sleep = lead.thread->call;
  polled.wakes = lead.thread->wakes;
  for (auto view = chain.rbegin(); view != chain.rend(); ++view) {
    for (auto& frame : own_frames(view->frames)) {
      if (polled.own_frames.size() < kMostOwnFrames) polled.own_frames.push_back(std::move(frame));
    }
  }
  if (!polled.stopped) {
    auto found = wait_of(lead, rank.shared_memory.has_value());
    polled.wait = found.wait;
    polled.call = std::move(found.call);
    polled.peer = found.peer;
  }
  // Without symbols for the user's code, any thread may be running it.
  const bool all_count = joins(lead) || polled.own_frames.empty();
  for (const auto& view : threads_of(rank)) add_thread(polled, view, all_count);
  if (polled.stopped) polled.wait = Wait::none;
  // Native variables are the only sign of a loop that replays a CUDA graph. Elsewhere they would only show polling.
  for (auto& frame : polled.own_frames) {
    if (!frame.module.empty() && polled.wait != Wait::device) frame.locals = 0;
  }
  return polled;
}

}  // namespace rankwatch
