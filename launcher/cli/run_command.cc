#include "launcher/cli/run_command.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "common/base/framing.h"
#include "common/base/sockets.h"
#include "common/evidence/run_writer.h"
#include "diagnostics/reports/json_report.h"
#include "launcher/cli/check_command.h"
#include "launcher/cli/latest_run.h"
#include "launcher/cli/look_commands.h"
#include "launcher/cli/plan.h"
#include "launcher/cli/printing.h"
#include "launcher/cli/tagged_lines.h"
#include "launcher/coordinator/coordinator.h"
#include "launcher/coordinator/feed.h"

namespace rankwatch {
namespace {

int signal_socket = -1;

// From the handler itself, so that a signal gets through while this process waits for a slow terminal.
void pass_on(int signal) {
  const int saved = errno;
  const auto byte = static_cast<char>(signal);
  if (::send(signal_socket, &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 && signal != SIGUSR1 && signal != SIGUSR2)
    ::_exit(kExitSignalBase + signal);
  errno = saved;
}

void pass_signals_to(int socket) {
  signal_socket = socket;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) {
    struct sigaction action {};
    ::sigaction(signal, nullptr, &action);
    if (signal == SIGHUP && action.sa_handler == SIG_IGN) continue;  // nohup
    action.sa_handler = pass_on;
    action.sa_flags = SA_RESTART;
    ::sigaction(signal, &action, nullptr);
  }
}

[[noreturn]] void become_coordinator(const Job& job, UniqueFd feed) {
  ::setsid();
  ::prctl(PR_SET_NAME, "rankwatch-coord");
  for (const int signal : {SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGCHLD}) std::signal(signal, SIG_DFL);
  std::signal(SIGHUP, SIG_IGN);
  // Whoever waits for the end of the command's output must not wait for this process.
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) silence(fd);
  for (const auto& name : list_directory("/proc/self/fd")) {
    if (const int fd = parse_number<int>(name).value_or(0); fd > STDERR_FILENO && fd != feed.get()) ::close(fd);
  }
  // Each node takes about ten descriptors. Local ranks would inherit a raised limit, so it is raised only for need.
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < 16 * job.targets.size() + 512) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  const auto last_resort = duplicate(feed.get());
  try {
    coordinate(job, std::move(feed));
  } catch (const std::exception& error) {
    EventLoop loop;
    Feed{loop, duplicate(last_resort.get()), [](int) {}}.say(std::string{"rankwatch: "} + error.what() + "\n");
  }
  ::_exit(kExitOurFailure);
}

class Display {
 public:
  Display(const Job& job, int output) : job_{job}, output_fd_{output} {}

  // Returns the item that ends the feed, if one did.
  std::optional<FeedItem> show(int feed) {
    FrameReader frames;
    for (std::optional<std::string> bytes; !(bytes = read_some(feed, SIZE_MAX)) || !bytes->empty();) {
      frames.add(bytes.value_or(""));
      while (const auto frame = frames.next()) {
        auto item = decode_feed_item(*frame);
        if (item.kind == FeedItem::Kind::exit || item.kind == FeedItem::Kind::started) return item;
        show(item);
      }
    }
    return std::nullopt;
  }

 private:
  void show(const FeedItem& item) {
    const bool is_output = item.kind == FeedItem::Kind::output;
    text_.clear();
    if (item.kind == FeedItem::Kind::message) {
      text_ = item.bytes;
    } else if (!job_.detach) {
      (is_output ? output_ : errors_)
          .add(text_, item.number, job_.manifest.nodes[item.node].name(), item.bytes, monotonic_now());
    }
    // A reader that has gone, as `head` does, is no reason to end a job.
    if (!write_all(is_output ? output_fd_ : STDERR_FILENO, text_) && is_output &&
        !std::exchange(output_failed_, true)) {
      print_message("cannot write to standard output: " + errno_text() +
                    "; the job goes on, and `rankwatch logs` has its output");
    }
  }

  const Job& job_;
  int output_fd_;
  TaggedLines output_;
  TaggedLines errors_;
  std::string text_;
  bool output_failed_ = false;
};

}  // namespace

int run_command(const RunArguments& arguments) {
  auto job = plan_job(arguments);
  if (arguments.dry_run) {
    print_result(arguments.format == Format::json ? json_plan(job.manifest) : text_plan(job));
    return 0;
  }
  job.bundle = Bundle::installed();
  if (arguments.check) check_before_run(arguments);
  create_run_directory(job.run_directory, job.manifest);
  try {
    if (!job.manifest.is_attached()) remember_latest_run(job.run_directory);
  } catch (const Error& error) {
    print_message(std::string{"warning: "} + error.what());
  }

  std::signal(SIGPIPE, SIG_IGN);
  auto feed = make_socket_pair();
  const pid_t coordinator = ::fork();
  if (coordinator < 0) throw os_error("cannot start the coordinator");
  if (coordinator == 0) become_coordinator(job, std::move(feed.theirs));
  feed.theirs.reset();
  pass_signals_to(feed.ours.get());

  // A sweep's own result takes the standard output.
  const auto last =
      Display{job, arguments.verb == Verb::shape_sweep ? STDERR_FILENO : STDOUT_FILENO}.show(feed.ours.get());
  if (last && last->kind == FeedItem::Kind::started) {
    print_result(arguments.format == Format::json ? json_object({{"run", job.run_directory}})
                                                  : job.shown_directory + "\n");
    return 0;
  }
  int status = 0;
  ::waitpid(coordinator, &status, 0);
  if (!last)
    throw Error{"the coordinator " + ExitStatus::from_wait_status(status).describe(), "the nodes end their own ranks"};
  if (!job.manifest.is_attached()) return last->number;
  if (last->number != 0) return kExitNoResult;
  look_command({.command = LookArguments::Command::report, .run = job.run_directory, .format = arguments.format});
  return 0;
}

}  // namespace rankwatch
