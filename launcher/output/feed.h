// What passes between the coordinator and the `run` command that shows the job, over a socket pair.
//
// The command sends the number of each signal that it gets, as one byte. The coordinator sends framed items.
#pragma once

#include "common/base/spool.h"
#include "common/base/stream.h"
#include "common/records/run_directory.h"

namespace rankwatch {

// From a follower, in place of a signal.
constexpr char kAgentDied = 100;
constexpr char kAgentCutOff = 101;

struct FeedItem {
  // `hosts` has the nodes' names, a line each. `bootstrap` asks a follower to start its agent.
  // `ranks` has each node's number of ranks, a line each, and comes before any output of an attempt.
  enum class Kind : std::int32_t { output, errors, message, started, exit, hosts, bootstrap, ranks };

  Kind kind = Kind::message;
  std::int32_t number = 0;  // the rank, or the exit status
  Node node = 0;
  std::string bytes;  // for a rank, empty at the end of its stream
};

FeedItem decode_feed_item(std::string_view frame);

// The coordinator's end. It never waits for the reader.
class Feed {
 public:
  // `on_signal` gets 0 when the command is gone.
  Feed(EventLoop& loop, UniqueFd socket, std::function<void(int)> on_signal);

  void send(const FeedItem& item);
  void say(const std::string& text) { send({.bytes = text}); }
  // Sends the last item, and calls back once the reader has everything, or is gone.
  void close(const FeedItem& last, Callback on_closed);

 private:
  void pump();

  UniqueFd socket_;
  Spool spool_;
  StreamWriter writer_;
  Subscription reading_;
  std::size_t dropped_ = 0;
  bool gone_ = false;
  Callback on_closed_;
};

}  // namespace rankwatch
