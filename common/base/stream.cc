#include "common/base/stream.h"

#include <algorithm>
#include <cerrno>

#include "common/base/files.h"

namespace rankwatch {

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
  if (!backlogged()) bytes.remove_prefix(std::max<ssize_t>(::write(fd_.get(), bytes.data(), bytes.size()), 0));
  queue_ += bytes;
  if (writable_) return;
  flush();
  if (!backlogged()) return;
  writable_ = loop_.on_writable(fd_.get(), [this] {
    flush();
    if (backlogged()) return;
    writable_.reset();
    // A copy, since the call may destroy this writer.
    if (const auto on_drained = on_drained_) on_drained();
  });
}

void StreamWriter::flush() {
  while (written_ < queue_.size()) {
    const auto count = ::write(fd_.get(), queue_.data() + written_, queue_.size() - written_);
    if (count >= 0) {
      written_ += count;
    } else if (errno == EAGAIN) {
      break;
    } else if (errno != EINTR) {
      written_ = queue_.size();
    }
  }
  if (written_ * 2 >= queue_.size()) queue_.erase(0, std::exchange(written_, 0));
}

namespace {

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

Splice::Splice(EventLoop& loop, int input, int output, int socket, const Callback& on_input_end,
               const Callback& on_socket_end)
    : to_output_{loop, output},
      to_socket_{loop, socket},
      from_input_{forward(loop, input, to_socket_, on_input_end)},
      from_socket_{forward(loop, socket, to_output_, on_socket_end)} {}

}  // namespace rankwatch
