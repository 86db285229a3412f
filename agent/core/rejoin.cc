#include "agent/core/rejoin.h"

#include <sys/socket.h>

#include <algorithm>
#include <csignal>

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

// Returns the processes that SIGKILL did not end.
std::vector<ProcessInfo> remove_remains(const Bootstrap& bootstrap, Millis grace) {
  Sweep sweep{[&] { return strays_of(bootstrap); }, grace};
  sweep.run_to_end();
  remove_scratch(bootstrap);
  undo_limits_of(bootstrap);
  return sweep.survivors();
}

void tell_of_loss(std::string_view why) {
  static_cast<void>(write_all(STDERR_FILENO, notice_line(strf("{}{}", kLostNotice, why))));
}

// An agent that still waits for its coordinator. It is the process that listens on the rejoin socket.
std::optional<ProcessInfo> agent_of(const Bootstrap& bootstrap) {
  const auto socket = connect_unix(rejoin_socket_of(bootstrap));
  ucred peer{};
  socklen_t size = sizeof peer;
  if (!socket || ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer.uid == ::geteuid() ? read_process(peer.pid) : std::nullopt;
}

}  // namespace

std::string rejoin_socket_of(const Bootstrap& bootstrap) {
  return strf("@rankwatch-{}-rejoin-{}", bootstrap.run_id, bootstrap.node);
}

int rejoin(const Bootstrap& bootstrap) {
  const auto rejoin_socket = connect_unix(rejoin_socket_of(bootstrap));
  if (!rejoin_socket) {
    remove_remains(bootstrap, std::min(bootstrap.grace, Sweep::kShortGrace));
    tell_of_loss("its agent is gone: it was killed, or the node restarted");
    return kExitOurFailure;
  }
  if (!write_all(rejoin_socket.get(), encode(bootstrap))) return kExitOurFailure;
  EventLoop loop;
  const auto stop = [&] { loop.stop(); };
  const Splice splice{loop, STDIN_FILENO, STDOUT_FILENO, rejoin_socket.get(), stop, stop};
  loop.run();
  return 0;
}

// The ranks come first, since they would die with the agent and get no grace. Its keeper then ends the processes that
// have cleared their environment.
int clear_up(const Bootstrap& bootstrap) {
  const auto survivors = remove_remains(bootstrap, bootstrap.grace);
  if (const auto agent = agent_of(bootstrap)) signal_process(*agent, SIGKILL);
  tell_of_loss(survivors.empty()
                   ? std::string{kClearedUp}
                   : strf("process {} ({}) outlived SIGKILL", survivors.front().pid, survivors.front().name));
  return 0;
}

void end_earlier_attempt(Bootstrap bootstrap) {
  bootstrap.run_id = bootstrap.earlier_run_id;
  const auto agent = agent_of(bootstrap);
  if (!agent) return;
  remove_remains(bootstrap, Sweep::kShortGrace);
  const auto is_left = [&] { return agent_of(bootstrap) ? std::vector{*agent} : std::vector<ProcessInfo>{}; };
  Sweep{is_left, 0ms}.run_to_end();
}

}  // namespace rankwatch
