#include "common/base/stream.h"

#include <cerrno>

#include "common/base/files.h"

namespace rankwatch {
namespace {

// How many of the bytes are dealt with: those written, or all if nobody is left to read them.
std::size_t write_some(int fd, std::string_view bytes) {
  if (bytes.empty()) return 0;
  const auto count = ::write(fd, bytes.data(), bytes.size());
  if (count >= 0) return count;
  return errno == EAGAIN || errno == EINTR ? 0 : bytes.size();
}

Subscription forward(EventLoop& loop, int fd, StreamWriter& writer, const Callback& on_end) {
  return read_stream(loop, fd, [&writer, on_end](std::string_view bytes) {
    if (!bytes.empty()) {
      writer.write(bytes);
    } else if (on_end) {
      on_end();
    }
  });
}

}  // namespace

Subscription read_stream(EventLoop& loop, int fd, std::function<void(std::string_view)> on_bytes) {
  struct Reader {
    UniqueFd fd;
    Subscription readable;
  };
  const auto reader = std::make_shared<Reader>(Reader{.fd = duplicate(fd)});
  reader->readable = loop.on_readable(fd, [self = reader.get(), on_bytes = std::move(on_bytes)] {
    const auto bytes = read_some(self->fd.get(), SIZE_MAX);
    if (!bytes) return;
    if (bytes->empty()) self->readable.reset();
    on_bytes(*bytes);
  });
  return reader;
}

StreamWriter::StreamWriter(EventLoop& loop, int fd, Callback on_drained)
    : loop_{loop}, fd_{duplicate(fd)}, on_drained_{std::move(on_drained)} {
  set_non_blocking(fd);
}

void StreamWriter::write(std::string_view bytes) {
  if (!backlogged()) bytes.remove_prefix(write_some(fd_.get(), bytes));
  queue_ += bytes;
  if (writable_ || !backlogged()) return;
  writable_ = loop_.on_writable(fd_.get(), [this] {
    flush();
    if (backlogged()) return;
    writable_.reset();
    // A copy, since the call may destroy this writer.
    if (const auto on_drained = on_drained_) on_drained();
  });
}

void StreamWriter::flush() {
  written_ += write_some(fd_.get(), std::string_view{queue_}.substr(written_));
  if (written_ * 2 >= queue_.size()) queue_.erase(0, std::exchange(written_, 0));
}

Splice::Splice(EventLoop& loop, int input, int output, int socket, const Callback& on_input_end,
               const Callback& on_socket_end)
    : to_output_{loop, output},
      to_socket_{loop, socket},
      from_input_{forward(loop, input, to_socket_, on_input_end)},
      from_socket_{forward(loop, socket, to_output_, on_socket_end)} {}

}  // namespace rankwatch
