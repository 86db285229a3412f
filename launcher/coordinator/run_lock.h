// Makes a coordinator the only one that writes a detached run's directory.
//
// It holds a lock on coordinator.lock, and writes its term and host there. Some file systems have no locks, and NFS
// takes them from a machine that is cut off. So a coordinator also looks whether a later term has been written.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/base/unique_fd.h"

namespace rankwatch {

class RunLock {
 public:
  // Throws Error if another coordinator has it.
  explicit RunLock(const std::string& directory);

  // Call it once the nodes obey this coordinator.
  void claim(std::int64_t term);

 private:
  UniqueFd file_;
};

// The term of the last coordinator that has claimed the run; 0 for the first.
std::int64_t claimed_term(const std::string& directory);

// The host of the coordinator that holds the lock, if one does.
std::optional<std::string> host_of_coordinator(const std::string& directory);

}  // namespace rankwatch
