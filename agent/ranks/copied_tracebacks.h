// Keeps the copies of the tracebacks that processes have printed, until it is known which ranks they are.
#pragma once

#include <map>
#include <string>

#include "common/base/duration.h"
#include "common/base/ids.h"

namespace rankwatch {

class CopiedTracebacks {
 public:
  // Each piece has its own connection, so pieces may arrive out of the order of their numbers.
  void add(Pid pid, int number, std::string_view piece);
  std::string take(Pid pid);

 private:
  struct Copy {
    std::map<int, std::string> pieces;
    std::size_t size = 0;
    Millis since{};
  };

  std::map<Pid, Copy> copies_;
};

}  // namespace rankwatch
