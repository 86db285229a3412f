// A small process beside the front process of `watch`, in the same process group. It has two tasks.
//
// It passes the command's output on once the front process is gone, for a command that outlives it or leaves a process
// behind. And it shows whether a signal was sent to the whole group or job, so that the command has it already.
#pragma once

#include <sys/types.h>

#include <list>

#include "launcher/guest/relay.h"

namespace rankwatch {

class Standby {
 public:
  // All signals must be blocked, and no thread may have been started. Throws Error.
  explicit Standby(std::list<Relay>& relays);

  [[nodiscard]] pid_t pid() const { return pid_; }

  // Whether it has got this signal too, just now.
  bool has_got(int signal);
  // From any thread: makes it close its end of a stream whose reader has gone.
  void close_stream(int target) const;

 private:
  pid_t pid_ = 0;
  UniqueFd socket_;
  bool answers_ = true;
};

}  // namespace rankwatch
