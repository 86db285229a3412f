// Which copy of `watch` this is, and where the first one runs, by the platform's variables. docs/watch.md lists them.
#pragma once

#include <functional>
#include <optional>

#include "common/base/environment.h"
#include "common/base/ids.h"
#include "common/base/text.h"

namespace rankwatch {

struct CopyPlace {
  Node node = 0;
  std::optional<int> copies = 1;  // nothing where the platform does not say
  std::string head;               // empty where no variable names it
  std::string job;                // the same for all copies, and for no other job of the same head
};

// What a copy knows of itself.
struct CopyFacts {
  Environment variables;
  Strings command;
  std::string host;
  std::vector<Strings> ancestors;  // the command lines of the processes above it, its parent's first
  std::function<std::string(const std::string& path)> read;  // empty for a file that cannot be read
};

// A place of one copy if no platform is known.
CopyPlace place_of_copy(const CopyFacts& facts);

// The name of the scheduler whose SIGTERM ends the job; empty if there is none.
std::string scheduler_in(const Environment& variables);

// Of "n1", "n1:29500" or "[fd00::1]:29500". The port may be empty.
std::pair<std::string, std::string> host_and_port(const std::string& endpoint);

}  // namespace rankwatch
