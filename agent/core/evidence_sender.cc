#include "agent/core/evidence_sender.h"

#include <algorithm>

namespace rankwatch {
namespace {

constexpr std::size_t kMostKeptEvidence = 32 << 20;  // while no coordinator answers

}  // namespace

void EvidenceSender::send(Reply reply) {
  if (auto* observed = std::get_if<Observed>(&reply)) {
    report(std::move(observed->event));
  } else {
    if (const auto* share = std::get_if<Gather>(&reply)) unanswered_.push_back(*share);
    parts_.uplink.send(encode(reply));
  }
}

void EvidenceSender::note_answer(const Gathered& order) {
  const auto share =
      std::find_if(unanswered_.begin(), unanswered_.end(), [&](const Gather& one) { return one.key == order.key; });
  if (share != unanswered_.end()) unanswered_.erase(share);
}

void EvidenceSender::repeat_starts_and_ends() {
  for (const auto& message : starts_and_ends_) parts_.uplink.send(message);
}

void EvidenceSender::greet_new_coordinator(const TakenOver& greeting) {
  repeat_starts_and_ends();
  parts_.uplink.send(encode(Reply{greeting}));
  for (const auto& share : unanswered_) parts_.uplink.send(encode(Reply{share}));
  parts_.found.send_list();
  parts_.outbox.repeat_done();
}

// The first reading after a silence shows the faults that GPUs and ports have had meanwhile.
bool EvidenceSender::is_worth_keeping(const Event& event) const {
  return !parts_.uplink.is_unheard() ||
         (!std::holds_alternative<Health>(event) && parts_.uplink.backlog() < kMostKeptEvidence);
}

void EvidenceSender::transmit(Event event) {
  const auto* start = std::get_if<RankStarted>(&event);
  const auto* end = std::get_if<RankEnded>(&event);
  if (start == nullptr && end == nullptr && !is_worth_keeping(event)) return;
  const bool is_of_command = (start != nullptr && !start->is_found) || (end != nullptr && !end->is_found);
  auto message = encode(Reply{Observed{std::move(event), monotonic_now()}});
  if (is_of_command) starts_and_ends_.push_back(message);
  parts_.uplink.send(std::move(message));
}

void EvidenceSender::report(Event event) {
  if (auto* counters = std::get_if<Counters>(&event)) complete(*counters);
  if (auto* stacks = std::get_if<Stacks>(&event)) complete(*stacks);
  const auto* dying = std::get_if<Dying>(&event);
  const auto* end = std::get_if<RankEnded>(&event);
  if (end != nullptr && !end->is_found) parts_.found.note_command_end(*end);
  if (dying != nullptr) parts_.ranks.drain(dying->rank);
  if (dying != nullptr || end != nullptr) {
    if (parts_.found.are_adopted()) parts_.ranks.drain_all();
    parts_.outbox.flush();
  }
  if (end != nullptr && !end->after_our_signal && end->is_found == parts_.found.are_adopted()) {
    report_last_calls(*end);
    const bool is_checked = parts_.one_world != nullptr && !end->is_found;
    if (const auto failure = is_checked ? parts_.one_world->failure_of(end->rank) : std::nullopt) transmit(*failure);
  }
  transmit(std::move(event));
}

// A hung rank may go on printing, so its own output must not count as I/O.
void EvidenceSender::complete(Counters& counters) const {
  counters.launcher_computes = parts_.found.has_launcher_computed();
  for (auto& rank : counters.ranks) {
    if (!parts_.found.are_adopted()) rank.io_bytes -= parts_.ranks.output_bytes(rank.rank);
    const auto nccl = parts_.nccl.totals_of(rank.rank);
    if (!nccl) continue;
    rank.has_cuda = true;
    rank.nccl_calls = nccl->calls;
    if (nccl->has_kernel_events) rank.nccl_kernel_events = nccl->kernel_events;
  }
}

void EvidenceSender::complete(Stacks& stacks) const {
  if (stacks.snapshot == 0 || parts_.found.are_adopted()) return;
  for (auto& rank : stacks.ranks) rank.last_errors = parts_.ranks.last_errors(rank.rank);
}

void EvidenceSender::report_last_calls(const RankEnded& end) {
  try {
    auto calls = parts_.nccl.communicators_of(end.rank, end.failed() ? NcclReader::kAllCalls : NcclReader::kPollCalls);
    if (!calls.empty()) transmit(LastCalls{end.rank, std::move(calls)});
  } catch (const std::exception& error) {
    // RankEnded must still be sent, or the coordinator would wait for this rank forever.
    parts_.fail_soft.warn("reading a rank's last NCCL calls", error.what());
  }
}

}  // namespace rankwatch
