#include "agent/core/outbox.h"

#include <utility>

#include "common/base/strf.h"

namespace rankwatch {

Outbox::Outbox(Uplink& uplink, NsysReports& nsys_reports)
    : uplink_{uplink}, nsys_reports_{nsys_reports}, spool_{[this](const std::string& message) {
        note_dropped(message);
      }} {}

void Outbox::push(Output output) {
  spool_.push(encode(Reply{std::move(output)}));
  flush();
}

void Outbox::flush() {
  while (uplink_.has_credit()) {
    auto message = spool_.pop();
    if (!message) break;
    uplink_.send(std::move(*message));
  }
  if (!spool_.empty()) return;
  for (const auto& [rank, bytes] : std::exchange(dropped_bytes_, {})) {
    uplink_.send(encode(Reply{Observed{Warning{
        strf("{} bytes of rank {}'s output are lost: it wrote faster than they could be stored", bytes, rank)}}}));
  }
  while (stage_ == Stage::closing && uplink_.has_credit()) {
    const auto piece = nsys_reports_.next();
    if (!piece) stage_ = Stage::closed;
    uplink_.send(encode(piece.value_or(Done{})));
  }
}

void Outbox::close() {
  if (stage_ == Stage::open) stage_ = Stage::closing;
  flush();
}

void Outbox::note_dropped(const std::string& message) {
  const auto output = std::get<Output>(decode_reply(message));
  dropped_bytes_[output.rank] += output.bytes.size();
}

}  // namespace rankwatch
