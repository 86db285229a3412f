#include "agent/core/evidence_sender.h"

namespace rankwatch {

void EvidenceSender::send(Reply reply) {
  if (auto* observed = std::get_if<Observed>(&reply)) {
    report(std::move(observed->event));
  } else {
    transmit(reply);
  }
}

void EvidenceSender::report(Event event) {
  if (auto* counters = std::get_if<Counters>(&event)) complete(*counters);
  if (auto* stacks = std::get_if<Stacks>(&event)) complete(*stacks);
  if (const auto* dying = std::get_if<Dying>(&event)) parts_.ranks.drain(dying->rank);
  if (std::holds_alternative<Dying>(event) || std::holds_alternative<RankEnded>(event)) parts_.outbox.flush();
  if (const auto* end = std::get_if<RankEnded>(&event); end != nullptr && !end->after_our_signal) {
    report_last_calls(*end);
    if (const auto failure = parts_.one_world.failure_of(end->rank)) transmit(Observed{*failure});
  }
  transmit(Observed{std::move(event)});
}

// A hung rank may go on printing, so its own output must not count as I/O.
void EvidenceSender::complete(Counters& counters) const {
  if (parts_.attached.is_watching()) return;
  for (auto& rank : counters.ranks) {
    rank.io_bytes -= parts_.ranks.output_bytes(rank.rank);
    rank.nccl_calls = parts_.nccl.calls_of(rank.rank);
    rank.has_cuda |= rank.nccl_calls.has_value();
  }
}

void EvidenceSender::complete(Stacks& stacks) const {
  if (stacks.snapshot == 0) return;
  for (auto& rank : stacks.ranks) rank.last_errors = parts_.ranks.last_errors(rank.rank);
}

void EvidenceSender::report_last_calls(const RankEnded& end) {
  try {
    auto calls = parts_.nccl.communicators_of(end.rank, end.failed() ? NcclReader::kAllCalls : NcclReader::kPollCalls);
    if (!calls.empty()) transmit(Observed{LastCalls{end.rank, std::move(calls)}});
  } catch (const std::exception& error) {
    // RankEnded must still be sent, or the coordinator would wait for this rank forever.
    parts_.fail_soft.warn("reading a rank's last NCCL calls", error.what());
  }
}

}  // namespace rankwatch
