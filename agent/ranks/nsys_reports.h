// Starts ranks under Nsight Systems, and reads their reports in pieces for the coordinator.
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
  // Call it when the job is told to stop, since a rank that nsys starts later would not get that signal.
  void forbid_starts() const;
  // Call it once no process is left. Returns the next piece of a report, a warning that a report is missing, or nothing
  // at the end.
  std::optional<Reply> next();

 private:
  const Bootstrap& bootstrap_;
  std::map<Rank, std::string> stems_;  // the paths of a rank's files, without their endings
  UniqueFd open_;
};

}  // namespace rankwatch
