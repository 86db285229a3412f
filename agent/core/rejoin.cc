#include "agent/core/rejoin.h"

#include <algorithm>

#include "agent/core/scratch.h"
#include "agent/core/shaping.h"
#include "agent/probes/proc/job_processes.h"
#include "agent/ranks/sweep.h"
#include "common/base/files.h"
#include "common/base/sockets.h"
#include "common/base/stream.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

// With keeper and agent both dead, nothing but their inherited variables marks the job's processes.
std::vector<ProcessInfo> strays_of(const Bootstrap& bootstrap) {
  auto processes = all_processes();
  std::erase_if(processes, [&](const ProcessInfo& process) {
    return process.is_dead() || process.state == 'D' || variable_in(process.pid, kRunVariable) != bootstrap.run_id ||
           variable_in(process.pid, kNodeVariable) != std::to_string(bootstrap.node);
  });
  return processes;
}

}  // namespace

std::string rejoin_socket_of(const Bootstrap& bootstrap) {
  return strf("@rankwatch-{}-rejoin-{}", bootstrap.run_id, bootstrap.node);
}

int rejoin(const Bootstrap& bootstrap) {
  const auto rejoin_socket = connect_unix(rejoin_socket_of(bootstrap));
  if (!rejoin_socket) {
    Sweep{[&] { return strays_of(bootstrap); }, std::min(bootstrap.grace, Sweep::kShortGrace)}.run_to_end();
    remove_scratch(bootstrap);
    undo_limits_of(bootstrap);
    static_cast<void>(write_all(
        STDERR_FILENO, notice_line(strf("{}its agent is gone: it was killed, or the node restarted", kLostNotice))));
    return kExitOurFailure;
  }
  EventLoop loop;
  const auto stop = [&] { loop.stop(); };
  const Splice splice{loop, STDIN_FILENO, STDOUT_FILENO, rejoin_socket.get(), stop, stop};
  loop.run();
  return 0;
}

}  // namespace rankwatch
