// Reads the output of found ranks whose launcher sends it to files, as `torchrun --redirects` and Ray do.
#pragma once

#include "agent/probes/proc/job_processes.h"
#include "common/base/event_loop.h"
#include "common/wire/messages.h"

namespace rankwatch {

class FollowedFiles {
 public:
  FollowedFiles(EventLoop& loop, std::function<void(Output)> on_output)
      : loop_{loop}, on_output_{std::move(on_output)} {}

  // From now on it reads the files that these ranks write, and no others. Throws if no thread can be started.
  void follow(const std::vector<RankRoot>& ranks);
  [[nodiscard]] bool reads_own_errors_of(Rank rank) const { return with_own_errors_.contains(rank); }

 private:
  EventLoop& loop_;
  std::function<void(Output)> on_output_;
  std::map<std::pair<Rank, std::string>, Lifetime> readers_;  // by the stream's number and the path
  RankSet with_own_errors_;
};

}  // namespace rankwatch
