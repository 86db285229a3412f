// The program that runs on each node. docs/architecture.md describes its roles.
#include <sys/prctl.h>

#include <csignal>

#include "agent/core/keeper.h"
#include "agent/gpu/gpu_monitor.h"
#include "agent/guest/guest_agent.h"
#include "agent/mpi/pmix_server.h"
#include "agent/probes/probe_protocol.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/heap.h"
#include "common/base/own_limits.h"
#include "common/base/strf.h"

int main(int argc, char** argv) {
  using namespace rankwatch;
  try {
    // Slurm's --signal goes to every process of a job.
    for (const int signal : {SIGPIPE, SIGUSR1, SIGUSR2}) std::signal(signal, SIG_IGN);
    loosen_own_limits();
    const std::string role = argc == 2 ? argv[1] : "";
    if (role == "keep") {
      keep_freed_buffers();
      keep_room_in_heap();
      return keep(absolute_path(argv[0]));
    }
    const auto program = absolute_path(argv[0]);
    const auto bundle = program.substr(0, program.rfind('/'));
    if (role == "guest") run_guest_agent(bundle);
    ::prctl(PR_SET_NAME, "rankwatch-probe");
    if (role == "samples") {
      serve_samples();
    } else if (role == "searches") {
      serve_searches();
    } else if (role == "stacks") {
      serve_stacks();
    } else if (role == "gpus") {
      serve_gpus();
    } else if (role == "pmix") {
      serve_pmix();
    } else if (role == "gpu-monitor") {
      monitor_gpus(bundle);
    } else if (role == "checks") {
      serve_checks();
    } else {
      throw Error{"this program is started by `rankwatch run`, not by hand"};
    }
    return 0;
  } catch (const std::exception& error) {
    static_cast<void>(write_all(STDERR_FILENO, strf("rankwatch-agent: {}\n", error.what())));
    return kExitOurFailure;
  }
}
