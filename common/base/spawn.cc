#include "common/base/spawn.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/process/v2/process.hpp>
#include <csignal>

#include "common/base/error.h"
#include "common/base/files.h"

namespace rankwatch {
namespace {

namespace process = boost::process::v2;
using Launcher = process::posix::default_launcher;
using ErrorCode = boost::system::error_code;

// Boost's hooks around the fork. Those that run in the child make system calls only.
struct ChildSetup {
  const Program& program;
  std::array<int, 3> standard;
  const char* const* variables;
  pid_t parent;

  template <typename Path>
  ErrorCode on_setup(Launcher& launcher, const Path& /*path*/, const char* const*& /*argv*/) const {
    launcher.env = variables;
    launcher.fd_whitelist.insert(launcher.fd_whitelist.end(), program.inherited.begin(), program.inherited.end());
    return {};
  }

  template <typename Path>
  ErrorCode on_exec_setup(Launcher& /*launcher*/, const Path& /*path*/, const char* const*& /*argv*/) const {
    ::setsid();
    if (program.dies_with_us) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (::getppid() != parent) ::_exit(1);
    }
    for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    ::sigprocmask(SIG_SETMASK, &none, nullptr);

    for (int fd = 0; fd < 3; ++fd) ::dup2(standard[fd], fd);
    // Boost 1.81 leaves descriptors open that are numbered below its error pipe.
    if (::close_range(3, ~0U, CLOSE_RANGE_CLOEXEC) != 0) {
      for (int fd = 3; fd < 4096; ++fd) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
    }
    for (const int fd : program.inherited) ::fcntl(fd, F_SETFD, 0);

    if (!program.directory.empty() && ::chdir(program.directory.c_str()) != 0) {
      return {errno, boost::system::system_category()};
    }
    return {};
  }

  // Boost would call exit(), which runs the parent's exit handlers in the child.
  template <typename Path>
  void on_exec_error(Launcher& /*launcher*/, const Path& /*path*/, const char* const*& /*argv*/,
                     const ErrorCode& /*error*/) const {
    ::_exit(1);
  }
};

}  // namespace

pid_t spawn(const Program& program) {
  Strings assignments;
  for (const auto& [name, value] : program.environment) assignments.push_back(join({name, value}, "="));
  std::vector<const char*> variables(assignments.size() + 1);
  std::ranges::transform(assignments, variables.begin(), [](const std::string& text) { return text.c_str(); });

  const auto null = open_file("/dev/null", O_RDWR);
  const auto or_null = [&](int fd) { return fd >= 0 ? fd : null.get(); };
  const ChildSetup setup{.program = program,
                         .standard = {or_null(program.input), or_null(program.output), or_null(program.errors)},
                         .variables = variables.data(),
                         .parent = ::getpid()};

  boost::asio::io_context unused;
  Launcher launcher;
  ErrorCode error;
  const Strings arguments{program.command.begin() + 1, program.command.end()};
  auto child = launcher(unused.get_executor(), error, program.command.front(), arguments, setup);
  if (error) {
    if (launcher.pid > 0) ::waitpid(launcher.pid, nullptr, 0);
    throw os_error("cannot run " + program.command.front(), error.value());
  }
  // Otherwise the destructor kills the child, then waits for it without a deadline.
  const pid_t pid = child.id();
  child.detach();
  return pid;
}

}  // namespace rankwatch

// Up to 1.85 Boost.Process has no library of its own.
#ifdef BOOST_PROCESS_V2_SEPARATE_COMPILATION
#include <boost/process/v2/src.hpp>
#endif
