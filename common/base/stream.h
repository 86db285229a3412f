// Byte streams on the event loop. No call here blocks; SIGPIPE must be ignored.
#pragma once

#include <string>
#include <string_view>

#include "common/base/event_loop.h"
#include "common/base/unique_fd.h"

namespace rankwatch {

// Calls back with whatever arrives, then once with nothing at the end.
[[nodiscard]] Subscription read_stream(EventLoop& loop, int fd, std::function<void(std::string_view)> on_bytes);

// Queues what the descriptor cannot take yet. Once the reader is gone, writes are dropped.
class StreamWriter {
 public:
  // `on_drained` is called whenever a backlog has cleared.
  StreamWriter(EventLoop& loop, int fd, Callback on_drained = {});

  void write(std::string_view bytes);
  [[nodiscard]] bool backlogged() const { return !queue_.empty(); }

 private:
  void flush();

  EventLoop& loop_;
  UniqueFd fd_;
  std::string queue_;
  std::size_t written_ = 0;
  Callback on_drained_;
  Subscription writable_;
};

// Joins a socket to a pair of descriptors, in both directions. The queues are unbounded, so the protocol that passes
// through must limit what it has in flight.
class Splice {
 public:
  Splice(EventLoop& loop, int input, int output, int socket, const Callback& on_input_end,
         const Callback& on_socket_end);

 private:
  StreamWriter to_output_;
  StreamWriter to_socket_;
  Subscription from_input_;
  Subscription from_socket_;
};

}  // namespace rankwatch
