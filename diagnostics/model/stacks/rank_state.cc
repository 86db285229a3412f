#include "diagnostics/model/stacks/rank_state.h"

#include <algorithm>

#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/knowledge/names.h"
#include "diagnostics/model/stacks/frames.h"
#include "diagnostics/model/stacks/threads.h"

namespace rankwatch {
namespace {

constexpr Millis kLongestNap = 1s;
constexpr std::size_t kMostOwnFrames = 24;

LibraryWait wait_of(const ThreadView& blocking, bool shares_memory) {
  const auto& call = blocking.thread->call;
  if (auto found = library_wait(blocking.frames, call.has_value()); found.wait != Wait::none) return found;
  if (!call) return {};
  if (!call->local_peers.empty()) return {Wait::local_peer, call->name};
  if (!call->connections.empty()) return {Wait::socket, call->name};
  if (call->on_listener) return {Wait::indirect, "accept"};
  const auto own = own_frames(blocking.frames);
  const bool naps = call->name == "sleep" && call->timeout.value_or(0ms) <= kLongestNap;
  return shares_memory && naps && !own.empty() ? LibraryWait{Wait::napping, own.front().function} : LibraryWait{};
}

// A communication library's own thread, which may poll whether or not the job moves.
bool is_library_poller(const ThreadStack& thread) {
  return thread.python.empty() &&
         (starts_with_listed(thread.name, "polling-threads") || any_has_trait(thread.native, FrameTrait::polls));
}

// `all_count` says that any thread but a library's poller may be running the user's code.
void add_thread(RankState& state, const ThreadView& view, bool all_count) {
  const auto& thread = *view.thread;
  const bool is_main = &thread == &view.process->threads.front();
  const bool polls = is_library_poller(thread);
  if (polls && !is_main) state.library_cpu += thread.cpu;
  // NFS writes a file's pages back within its close.
  state.flushing |= thread.call && is_one_of(thread.call->name, {"fsync", "close"});
  state.compiles |= any_has_trait(thread.native, FrameTrait::compiles);
  state.takes_requests |= !thread.python.empty() && thread.call && thread.call->on_listener;
  state.has_request |= !thread.python.empty() && thread.call && thread.call->has_request;
  if (state.written_file.empty()) state.written_file = view.process->written_file;

  const auto call = library_call(view.frames);
  const bool runs_own_code = is_main || call.size() < view.frames.size() || (all_count && !polls);
  // A server's loop goes on looking for clients while a request is stuck.
  if (!runs_own_code || (thread.call && thread.call->has_request) || any_has_trait(call, FrameTrait::wakes_on_timer))
    return;
  state.all_wakes += thread.wakes;
  if (thread.call && thread.call->timeout)
    state.next_timer = std::min(*thread.call->timeout, state.next_timer.value_or(Millis::max()));
  if (thread.call && thread.call->may_await_alarm) state.next_timer = 0ms;  // Linux does not show when it is due
  if (state.wait != Wait::none || is_serving(view)) return;
  // The main thread may wait, in a way that says nothing, for another thread that is in a communication call.
  if (const auto found = library_wait(view.frames, false);
      found.wait == Wait::collective || found.wait == Wait::point_to_point) {
    state.wait = Wait::indirect;
    state.call = found.call;
  }
}

// A thread that waits for the GPU spins. In `backward`, the main thread sleeps while a thread of autograd's does that.
void add_gpu_wait(RankState& state, const ThreadView& view) {
  if (is_library_poller(*view.thread) || library_wait(view.frames, false).wait != Wait::device) return;
  state.spinning[view.thread->tid] = view.thread->cpu;
  if (runs_backward(view) && state.wait == Wait::indirect) state.wait = Wait::device;
}

// A call of NCCL's only queues work. A rank that stays in one waits for its GPU, which may still be at an earlier
// kernel. That is left to the stacks alone where nothing says what the GPU is at.
bool waits_for_gpu_within_call(const RankStacks& rank, const LibraryWait& found, const ThreadStack& thread) {
  if (found.wait != Wait::collective && found.wait != Wait::point_to_point) return false;
  if (found.is_in_cuda) return !rank.groups.empty() || !rank.communicators.empty();
  const auto is_open = [](const GroupStatus& group) { return group.enqueued != group.completed; };
  return thread.call && thread.call->name == "sleep" && std::any_of(rank.groups.begin(), rank.groups.end(), is_open);
}

// JAX runs a computation on threads of its own, and its collectives with it.
void add_wait_of_computation(RankState& state, const std::vector<ThreadView>& threads) {
  for (const auto& view : threads) {
    const auto found = library_wait(view.frames, false);
    if (found.wait != Wait::collective) continue;
    state.wait = found.wait;
    state.call = found.call;
  }
}

void add_serving(RankState& state, const ThreadView& blocking) {
  const auto& call = blocking.thread->call;
  const auto library = library_call(blocking.frames);
  state.awaits_requests = !is_library_wait(state.wait) &&
                          ((call && call->on_listener) || any_has_trait(library, FrameTrait::awaits_request));
  state.may_await_requests = state.takes_requests && call && !any_has_trait(library, FrameTrait::loads_data) &&
                             (call->name == "sleep" || any_has_trait(library, FrameTrait::takes_from_queue));
}

Fingerprint loop_state_of(const ThreadStack& thread) {
  return place_of(thread.python, true) + thread.globals.value_or(0);
}

}  // namespace

RankState state_of_rank(const RankStacks& rank) {
  RankState state{.rank = rank.rank, .shared_memory = rank.shared_memory, .communicators = rank.communicators};
  const auto threads = threads_of(rank);
  const auto chain = chain_to_blocking_thread(threads);
  if (chain.empty()) {
    state.unreadable = true;
    state.why_unreadable = rank.unreadable;
    return state;
  }
  const auto& blocking = chain.back();
  state.stopped =
      std::any_of(chain.begin(), chain.end(), [](const ThreadView& view) { return view.thread->state == "T"; });
  // A thread that is stuck in the kernel shows no stack, but its state says enough.
  state.unreadable = blocking.frames.empty() && !state.stopped && blocking.thread->state != "D";
  if (state.unreadable) state.why_unreadable = blocking.process->unreadable;
  state.sleep = blocking.thread->call;
  state.wakes = blocking.thread->wakes;
  for (auto view = chain.rbegin(); view != chain.rend(); ++view) {
    for (auto& frame : own_frames(view->frames)) {
      if (state.own_frames.size() < kMostOwnFrames) state.own_frames.push_back(std::move(frame));
    }
    for (const auto& frame : view->frames) state.functions += frame.function + "\n";
  }
  if (!state.stopped) {
    auto found = wait_of(blocking, rank.shared_memory.has_value());
    if (waits_for_gpu_within_call(rank, found, *blocking.thread)) found = {Wait::device, found.call};
    state.wait = found.wait;
    state.call = std::move(found.call);
    state.peer = found.peer;
  }
  // Without symbols for the user's code, any thread may be running it.
  const bool all_count = joins(blocking) || state.own_frames.empty();
  for (const auto& view : threads) add_thread(state, view, all_count);
  for (const auto& view : threads) {
    if (view.thread != blocking.thread) add_gpu_wait(state, view);
  }
  if (state.wait == Wait::indirect && any_has_trait(blocking.frames, FrameTrait::awaits_result))
    add_wait_of_computation(state, threads);
  if (state.stopped) state.wait = Wait::none;
  if (is_library_wait(state.wait) && rank.mpi && !rank.mpi->call.empty() && contains(state.functions, "MPI_"))
    state.mpi = rank.mpi;
  add_serving(state, blocking);
  state.groups = rank.groups;
  state.starts_nccl = any_has_trait(blocking.frames, FrameTrait::starts_nccl);
  if (state.wait == Wait::device) state.loop_state = loop_state_of(*blocking.thread);
  // Native variables are the only sign of a loop that replays a CUDA graph. Elsewhere they would only show polling.
  for (auto& frame : state.own_frames) {
    if (!frame.module.empty() && state.wait != Wait::device) frame.locals = 0;
  }
  return state;
}

}  // namespace rankwatch
