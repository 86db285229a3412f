#include "common/base/spawn.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <boost/version.hpp>
#include <csignal>
#include <utility>

// Boost.Process 2 came with Boost 1.80; Ubuntu 22.04 has 1.74.
#if BOOST_VERSION >= 108000
#include <boost/asio/io_context.hpp>
#include <boost/process/v2/process.hpp>
#else
#include <boost/process/args.hpp>
#include <boost/process/child.hpp>
#include <boost/process/exe.hpp>
#include <boost/process/extend.hpp>
#endif

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/own_limits.h"

namespace rankwatch {
namespace {

struct ChildSetup {
  const Program& program;
  std::array<int, 3> standard;
  char** variables;
  pid_t parent;

  // Between fork and exec, so it makes system calls only. Returns an errno value, or 0.
  [[nodiscard]] int apply() const {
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
    restore_users_limits();

    return program.directory.empty() || ::chdir(program.directory.c_str()) == 0 ? 0 : errno;
  }
};

// A child that failed to execute may still have to be reaped.
struct Started {
  pid_t pid = 0;
  int error = 0;
};

#if BOOST_VERSION >= 108000

using Launcher = boost::process::v2::posix::default_launcher;
using ErrorCode = boost::system::error_code;

struct Hooks {
  const ChildSetup& setup;

  template <typename Path>
  ErrorCode on_setup(Launcher& launcher, const Path& /*path*/, const char* const*& /*argv*/) const {
    launcher.env = setup.variables;
    launcher.fd_whitelist.insert(launcher.fd_whitelist.end(), setup.program.inherited.begin(),
                                 setup.program.inherited.end());
    return {};
  }

  template <typename Path>
  ErrorCode on_exec_setup(Launcher& /*launcher*/, const Path& /*path*/, const char* const*& /*argv*/) const {
    return {setup.apply(), boost::system::system_category()};
  }

  // Boost would call exit(), which runs the parent's exit handlers in the child.
  template <typename Path>
  void on_exec_error(Launcher& /*launcher*/, const Path& /*path*/, const char* const*& /*argv*/,
                     const ErrorCode& /*error*/) const {
    ::_exit(1);
  }
};

Started start(const ChildSetup& setup, const Strings& arguments) {
  boost::asio::io_context unused;
  Launcher launcher;
  ErrorCode error;
  auto child = launcher(unused.get_executor(), error, setup.program.command.front(), arguments, Hooks{setup});
  if (error) return {launcher.pid, error.value()};
  // Otherwise the destructor kills the child, then waits for it without a deadline.
  const pid_t pid = child.id();
  child.detach();
  return {pid};
}

#else

Started start(const ChildSetup& setup, const Strings& arguments) {
  namespace process = boost::process;
  Started started;
  std::error_code error;
  process::child child{
      process::exe = setup.program.command.front(), process::args = arguments, error,
      process::extend::on_exec_setup =
          [&](auto& executor) {
            executor.env = setup.variables;
            if (const int code = setup.apply(); code != 0) {
              executor.set_error({code, std::system_category()}, "");
              ::_exit(1);
            }
          },
      process::extend::on_error = [&](auto& executor, const std::error_code&) { started.pid = executor.pid; }};
  if (error) return {started.pid, error.value()};
  started.pid = child.id();
  child.detach();
  return started;
}

#endif

}  // namespace

pid_t spawn(const Program& program) {
  Strings assignments;
  for (const auto& [name, value] : program.environment) assignments.push_back(join({name, value}, "="));
  std::vector<char*> variables(assignments.size() + 1);
  std::ranges::transform(assignments, variables.begin(), [](std::string& text) { return text.data(); });

  const auto null = open_file("/dev/null", O_RDWR);
  const auto or_null = [&](int fd) { return fd >= 0 ? fd : null.get(); };
  const ChildSetup setup{.program = program,
                         .standard = {or_null(program.input), or_null(program.output), or_null(program.errors)},
                         .variables = variables.data(),
                         .parent = ::getpid()};
  const auto started = start(setup, {program.command.begin() + 1, program.command.end()});
  if (started.error == 0) return started.pid;
  if (started.pid > 0) ::waitpid(started.pid, nullptr, 0);
  throw os_error("cannot run " + program.command.front(), started.error);
}

}  // namespace rankwatch

// Up to 1.85 Boost.Process has no library of its own.
#if BOOST_VERSION >= 108000 && defined(BOOST_PROCESS_V2_SEPARATE_COMPILATION)
#include <boost/process/v2/src.hpp>
#endif
