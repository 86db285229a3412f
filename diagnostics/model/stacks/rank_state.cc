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

LibraryWait wait_of(const Strand& lead, bool shares_memory) {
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

void add_thread(Glimpse& glimpse, const Strand& strand, bool all_count) {
  const auto& thread = *strand.thread;
  if (is_library_poller(thread) && &thread != &strand.process->threads.front()) glimpse.library_cpu += thread.cpu;
  glimpse.flushing |= thread.call && thread.call->name == "fsync";
  if (glimpse.written_file.empty()) glimpse.written_file = strand.process->written_file;

  const bool is_main = &thread == &strand.process->threads.front();
  const bool counts = is_main || !own_frames(strand.frames).empty() || (all_count && !is_library_poller(thread));
  if (!counts || is_on_library_timer(strand.frames)) return;
  glimpse.all_wakes += thread.wakes;
  if (thread.call && thread.call->timeout)
    glimpse.next_timer = std::min(*thread.call->timeout, glimpse.next_timer.value_or(Millis::max()));
  if (glimpse.wait != Wait::none || is_serving(strand.frames)) return;
  if (const auto found = library_wait(strand.frames, false);
      found.wait == Wait::collective || found.wait == Wait::point_to_point) {
    glimpse.wait = Wait::indirect;
    glimpse.call = found.call;
  }
}

}  // namespace

Glimpse glimpse_of(const RankStacks& rank) {
  Glimpse glimpse{.rank = rank.rank, .shared_memory = rank.shared_memory, .communicators = rank.communicators};
  const auto chain = chain_to_lead(rank);
  if (chain.empty()) {
    glimpse.unreadable = true;
    return glimpse;
  }
  const auto& lead = chain.back();
  glimpse.stopped =
      std::any_of(chain.begin(), chain.end(), [](const Strand& strand) { return strand.thread->state == "T"; });
  // A thread that is stuck in the kernel shows no stack, but its state says enough.
  glimpse.unreadable = lead.frames.empty() && !glimpse.stopped && lead.thread->state != "D";
  glimpse.sleep = lead.thread->call;
  glimpse.wakes = lead.thread->wakes;
  for (auto strand = chain.rbegin(); strand != chain.rend(); ++strand) {
    for (auto& frame : own_frames(strand->frames)) {
      if (glimpse.own_frames.size() < kMostOwnFrames) glimpse.own_frames.push_back(std::move(frame));
    }
  }
  if (!glimpse.stopped) {
    auto found = wait_of(lead, rank.shared_memory.has_value());
    glimpse.wait = found.wait;
    glimpse.call = std::move(found.call);
    glimpse.peer = found.peer;
  }
  // Without symbols for the user's code, any thread may be running it.
  const bool all_count = joins(lead) || glimpse.own_frames.empty();
  for (const auto& strand : strands_of(rank)) add_thread(glimpse, strand, all_count);
  if (glimpse.stopped) glimpse.wait = Wait::none;
  // Native variables are the only sign of a loop that replays a CUDA graph. Elsewhere they would only show polling.
  for (auto& frame : glimpse.own_frames) {
    if (!frame.module.empty() && glimpse.wait != Wait::device) frame.locals = 0;
  }
  return glimpse;
}

}  // namespace rankwatch
