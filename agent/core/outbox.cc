#include "agent/core/outbox.h"

#include <utility>

#include "common/base/line_count.h"
#include "common/base/strf.h"

namespace rankwatch {

Outbox::Outbox(ReplyChannel& uplink, NsysReports* nsys_reports)
    : uplink_{uplink}, nsys_reports_{nsys_reports}, spool_{[this](const std::string& message) {
        note_dropped(message);
      }} {}

void Outbox::push(Output output) {
  output.noted_at = monotonic_now();
  if (spool_.empty() && uplink_.has_credit()) {
    send(std::move(output));
  } else {
    spool_.push(encode(Reply{std::move(output)}));
  }
  flush();
}

// Only here is it known which bytes come before it, since the spool may drop some.
void Outbox::send(Output output) {
  auto& sent = sent_[{output.rank, output.stream()}];
  output.offset = std::exchange(sent.bytes, sent.bytes + output.bytes.size());
  output.lines = std::exchange(sent.lines, sent.lines + count_line_ends(output.bytes));
  uplink_.send(encode(Reply{std::move(output)}));
}

void Outbox::start_anew() {
  while (spool_.pop()) {
  }
  sent_.clear();
}

void Outbox::repeat_done() {
  if (stage_ == Stage::closed) uplink_.send(encode(Reply{Done{}}));
}

void Outbox::flush() {
  while (uplink_.has_credit()) {
    const auto message = spool_.pop();
    if (!message) break;
    send(std::get<Output>(decode_reply(*message)));
  }
  if (!spool_.empty()) return;
  for (const auto& [rank, bytes] : std::exchange(dropped_bytes_, {})) {
    uplink_.send(encode(Reply{Observed{Warning{
        strf("{} bytes of rank {}'s output are lost: it wrote faster than they could be stored", bytes, rank)}}}));
  }
  while (stage_ == Stage::closing && uplink_.has_credit()) {
    const auto piece = nsys_reports_ != nullptr ? nsys_reports_->next() : std::nullopt;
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
