#include "launcher/output/feed.h"

#include <sys/socket.h>

#include "common/base/framing.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

struct Header {
  FeedItem::Kind kind;
  std::int32_t number;
  Node node;
};

std::string encode(const FeedItem& item) {
  const Header header{item.kind, item.number, item.node};
  return framed({reinterpret_cast<const char*>(&header), sizeof header}, item.bytes);
}

}  // namespace

FeedItem decode_feed_item(std::string_view frame) {
  Header header{};
  std::memcpy(&header, frame.data(), sizeof header);
  return {header.kind, header.number, header.node, std::string{frame.substr(sizeof header)}};
}

Feed::Feed(EventLoop& loop, UniqueFd socket, std::function<void(int)> on_signal)
    : socket_{std::move(socket)},
      spool_{[this](const std::string& item) { dropped_ += item.size(); }},
      writer_{loop, socket_.get(), [this] { pump(); }} {
  // One turn of the loop may bring megabytes of output, and what the socket does not take is spooled.
  constexpr int kBuffer = 4 << 20;
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_SNDBUF, &kBuffer, sizeof kBuffer);
  reading_ = read_stream(loop, socket_.get(), [this, on_signal = std::move(on_signal)](std::string_view bytes) {
    for (const char signal : bytes) on_signal(signal);
    if (!bytes.empty()) return;
    gone_ = true;
    on_signal(0);
    pump();
  });
}

void Feed::send(const FeedItem& item) {
  if (gone_) return;
  spool_.push(encode(item));
  pump();
}

void Feed::close(const FeedItem& last, Callback on_closed) {
  if (dropped_ > 0)
    say(strf("rankwatch: the terminal was too slow for about {} bytes of output; `rankwatch logs` has them\n",
             dropped_));
  send(last);
  on_closed_ = std::move(on_closed);
  pump();
}

void Feed::pump() {
  while (!gone_ && !writer_.backlogged() && !spool_.empty()) writer_.write(spool_.pop().value_or(""));
  if (on_closed_ && (gone_ || !writer_.backlogged())) std::exchange(on_closed_, nullptr)();
}

}  // namespace rankwatch
