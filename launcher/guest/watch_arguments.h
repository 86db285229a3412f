// The command line of `watch`. docs/watch.md describes it.
#pragma once

#include "launcher/cli/arguments.h"

namespace rankwatch {

struct WatchArguments {
  RunArguments run;  // the command, and the options that `run` has too
  std::optional<int> nodes;
  std::optional<Node> node_rank;
  std::string head;
  int port = 0;  // 0: one that follows from the job's identity
  bool comments_in_slurm = false;
};

// `words` follow "watch".
std::variant<WatchArguments, Answered> parse_watch_arguments(const Strings& words);

}  // namespace rankwatch
