#include "common/records/output.h"

#include "common/base/strf.h"

namespace rankwatch {

void LogSource::complete_from(const LogSource& other) {
  if (!rank) rank = other.rank;
  if (!task) task = other.task;
  if (!local) local = other.local;
  if (host.empty()) host = other.host;
  if (pid == 0) pid = other.pid;
}

std::string LogSource::key() const {
  if (rank) return std::to_string(*rank);
  if (!task && !local && host.empty() && pid == 0) return {};
  return strf("{} {} {} {}", task.value_or(-1), local.value_or(-1), host, pid);
}

}  // namespace rankwatch
