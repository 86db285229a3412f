// All ranks wait, and one waits for an MPI message that its peer has sent with another tag, or on another communicator.
#include <algorithm>

#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {
namespace {

bool can_take(const MpiTransfer& receive, Rank sender, const MpiTransfer& send) {
  return !receive.is_send && receive.peer.value_or(sender) == sender && (!receive.tag || receive.tag == send.tag) &&
         receive.communicator == send.communicator;
}

const MpiCalls* mpi_calls_of(const Snapshot& snapshot, Rank rank) {
  return snapshot.ranks.contains(rank) && snapshot.ranks.at(rank).mpi ? &*snapshot.ranks.at(rank).mpi : nullptr;
}

// The sender's open send to the receiver, else its latest, if none of the receiver's recent receives can have taken it.
const MpiTransfer* unreceived_send(Rank sender, const MpiCalls& sent, Rank receiver, const MpiCalls& received) {
  for (const auto* sends : {&sent.open, &sent.recent}) {
    const auto send = std::find_if(sends->begin(), sends->end(),
                                   [&](const MpiTransfer& one) { return one.is_send && one.peer == receiver; });
    if (send == sends->end()) continue;
    const auto takes_it = [&](const MpiTransfer& receive) { return can_take(receive, sender, *send); };
    const bool is_taken =
        std::any_of(received.open.begin(), received.open.end(), takes_it) ||
        (sends == &sent.recent && std::any_of(received.recent.begin(), received.recent.end(), takes_it));
    return is_taken ? nullptr : &*send;
  }
  return nullptr;
}

}  // namespace

Findings rules::unmatched_message(const Situation& situation) {
  if (!all_ranks_wait(situation) || situation.snapshot == nullptr) return {};
  for (const Rank receiver : situation.stall->waiters) {
    const auto* received =
        situation.stall->state_of(receiver).mpi ? mpi_calls_of(*situation.snapshot, receiver) : nullptr;
    for (const auto& awaited : received != nullptr ? received->open : std::vector<MpiTransfer>{}) {
      const auto* sent = !awaited.is_send && awaited.peer ? mpi_calls_of(*situation.snapshot, *awaited.peer) : nullptr;
      const auto* send = sent != nullptr ? unreceived_send(*awaited.peer, *sent, receiver, *received) : nullptr;
      if (send == nullptr) continue;
      // Either side's tag may be the wrong one.
      auto finding = waiting_finding(situation, Cause::hang, {*awaited.peer, receiver});
      show_rank(situation, finding, receiver);
      finding.details = details::UnmatchedMessage{*awaited.peer, receiver, *send, awaited};
      return {finding};
    }
  }
  return {};
}

}  // namespace rankwatch
