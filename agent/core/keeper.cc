#include "agent/core/keeper.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "agent/core/agent.h"
#include "agent/core/bundle_cache.h"
#include "agent/core/rejoin.h"
#include "agent/core/scratch.h"
#include "agent/core/shaping.h"
#include "agent/ranks/sweep.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

// Reads byte by byte, because the bytes after the line belong to the tunnel.
Bootstrap read_bootstrap() {
  std::string line;
  for (char byte = 0; ::read(STDIN_FILENO, &byte, 1) == 1 && byte != '\n';) line += byte;
  auto bootstrap = decode_bootstrap(line);
  if (const auto ssh = split(own_variable("SSH_CONNECTION"), " "); !ssh.empty()) {
    std::erase(bootstrap.addresses, ssh.front());
    bootstrap.addresses.insert(bootstrap.addresses.begin(), ssh.front());
  }
  const auto& names = bootstrap.slurm_nodes;
  if (names.empty()) return bootstrap;
  bootstrap.node = static_cast<Node>(
      std::find(names.begin(), names.end(), lower_case(own_variable("SLURMD_NODENAME"))) - names.begin());
  if (bootstrap.node == std::ssize(names)) throw Error{"srun has started it on a node that was not asked for"};
  return bootstrap;
}

void adopt_orphans_as(const char* name) {
  ::prctl(PR_SET_NAME, name);
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
}

ExitStatus await_agent(pid_t agent, const sigset_t& signals, const std::string& bundle) {
  constexpr timespec kHour{.tv_sec = 3600};
  while (true) {
    const int signal = ::sigtimedwait(&signals, nullptr, &kHour);
    if (signal < 0) touch_bundle(bundle);
    if (signal == SIGTERM || signal == SIGINT) ::kill(agent, signal);
    int status = 0;
    for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
      if (pid == agent) return ExitStatus::from_wait_status(status);
    }
  }
}

}  // namespace

int keep(const std::string& program) {
  adopt_orphans_as("rankwatch-keep");
  ::setsid();
  std::signal(SIGHUP, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  if (::chdir("/") != 0) throw os_error("cannot enter /");
  const auto bootstrap = read_bootstrap();
  if (bootstrap.clears_up) return clear_up(bootstrap);
  if (bootstrap.rejoin) return rejoin(bootstrap);
  if (!bootstrap.earlier_run_id.empty()) end_earlier_attempt(bootstrap);
  const auto bundle = program.substr(0, program.rfind('/'));
  touch_bundle(bundle);
  remove_unused_bundles(bundle);

  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGTERM, SIGINT}) sigaddset(&signals, signal);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  auto lifeline = make_pipe();
  const pid_t agent = ::fork();
  if (agent < 0) throw os_error("cannot start the agent");
  if (agent == 0) {
    adopt_orphans_as("rankwatch-agent");
    ::setsid();
    lifeline.write_end.reset();
    run_agent(bootstrap, bundle, lifeline.read_end.get());
  }

  const auto status = await_agent(agent, signals, bundle);
  Sweep{[] { return descendants_of(::getpid()); }, status.ok() ? 0ms : std::min(bootstrap.grace, Sweep::kShortGrace)}
      .run_to_end();
  while (::waitpid(-1, nullptr, WNOHANG) > 0) {
  }
  remove_scratch(bootstrap);
  if (status.ok()) return 0;
  undo_limits_of(bootstrap);
  if (status.code == kExitWithLimitsInForce) return 0;
  static_cast<void>(write_all(STDERR_FILENO, notice_line(strf("{}its agent {}", kLostNotice, status.describe()))));
  return kExitOurFailure;
}

}  // namespace rankwatch
