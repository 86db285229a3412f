// Ranks under Nsight Systems, and their reports' way back.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "common/base/spawn.h"
#include "common/base/unique_fd.h"
#include "common/wire/messages.h"

namespace rankwatch {

class NsysReports {
 public:
  explicit NsysReports(const Bootstrap& bootstrap) : bootstrap_{bootstrap} {}

  // Throws Error.
  void wrap(Program& program, Rank rank, const std::string& nsys);
  // Once no process is left: the next piece of a report, or a warning that one is missing. Nothing at the end.
  std::optional<Reply> next();

 private:
  const Bootstrap& bootstrap_;
  std::map<Rank, std::string> files_;
  UniqueFd open_;
};

}  // namespace rankwatch
