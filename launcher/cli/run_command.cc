#include "launcher/cli/run_command.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "common/base/framing.h"
#include "common/base/own_limits.h"
#include "common/base/sockets.h"
#include "common/records/run_writer.h"
#include "diagnostics/reports/json_report.h"
#include "launcher/cli/check_command.h"
#include "launcher/cli/clear_up.h"
#include "launcher/cli/display.h"
#include "launcher/cli/follower.h"
#include "launcher/cli/latest_run.h"
#include "launcher/cli/look_commands.h"
#include "launcher/cli/plan.h"
#include "launcher/cli/printing.h"
#include "launcher/cli/run_history.h"
#include "launcher/cli/slurm_notes.h"
#include "launcher/cli/tagged_lines.h"
#include "launcher/coordinator/coordinator.h"
#include "launcher/defaults/defaults.h"
#include "launcher/launch/stored_job.h"
#include "launcher/output/debug_log.h"

namespace rankwatch {
namespace {

constexpr Millis kGraceAfterDeath = 500ms;

[[noreturn]] void become_coordinator(const Job& job, UniqueFd feed, UniqueFd input) {
  ::setsid();
  ::prctl(PR_SET_NAME, "rankwatch-coord");
  for (const int signal : {SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGCHLD}) std::signal(signal, SIG_DFL);
  std::signal(SIGHUP, SIG_IGN);
  // Whoever waits for the end of the command's output must not wait for this process.
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) silence(fd);
  std::set<int> kept{feed.get(), input.get()};
  for (const auto& follower : job.followers) kept.insert(follower.connection->fd());
  for (const auto& name : list_directory("/proc/self/fd")) {
    if (const int fd = parse_number<int>(name).value_or(0); fd > STDERR_FILENO && !kept.contains(fd)) ::close(fd);
  }
  const auto last_resort = duplicate(feed.get());
  try {
    coordinate(job, std::move(feed), std::move(input));
  } catch (const std::exception& error) {
    EventLoop loop;
    Feed{loop, duplicate(last_resort.get()), [](int) {}}.say(std::string{"rankwatch: "} + error.what() + "\n");
  }
  ::_exit(kExitOurFailure);
}

// Leaves the file's position as it is, for the next turn of a shell loop that reads its lines from the same file.
void copy_input_file(int output) {
  constexpr std::size_t kPiece = 64 << 10;
  auto offset = static_cast<std::uint64_t>(::lseek(STDIN_FILENO, 0, SEEK_CUR));
  for (std::string bytes; !(bytes = read_at(STDIN_FILENO, offset, kPiece)).empty() && write_all(output, bytes);)
    offset += bytes.size();
}

// Only while this command is in the foreground, so that it never takes what is typed for the shell.
void pass_input_to(UniqueFd pipe) {
  std::thread{[output = std::move(pipe)] {
    struct stat input {};
    if (::fstat(STDIN_FILENO, &input) == 0 && S_ISREG(input.st_mode)) return copy_input_file(output.get());
    while (true) {
      if (!await_readable(STDIN_FILENO, 1h)) continue;
      if (::isatty(STDIN_FILENO) != 0 && ::tcgetpgrp(STDIN_FILENO) != ::getpgrp()) {
        std::this_thread::sleep_for(200ms);
      } else if (const auto bytes = read_some(STDIN_FILENO);
                 bytes && (bytes->empty() || !write_all(output.get(), *bytes))) {
        return;
      }
    }
  }}.detach();
}

// The first process of a container gets only the signals that it handles (pid_namespaces(7)).
void end_on_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    if (std::signal(signal, [](int number) { ::_exit(kExitSignalBase + number); }) == SIG_IGN)
      std::signal(signal, SIG_IGN);
  }
}

// A pod's working directory is often read-only. All nodes have met by now, and should not be sent away for that.
void find_writable_run_directory(Job& job) {
  const auto is_writable = [](const std::string& path) {
    return make_directories(path, 0700) && ::access(path.c_str(), W_OK) == 0;
  };
  if (is_writable(job.run_directory)) return;
  const auto why = errno_text();
  for (const auto& folder : split(own_variable("TMPDIR") + ":/tmp:/var/tmp:/dev/shm", ":")) {
    const auto path = absolute_path(strf("{}/rankwatch-run-{}", folder, job.manifest.run_id));
    if (!is_writable(path)) continue;
    print_message(strf("warning: cannot write to {}: {}; the run directory is {}", job.shown_directory, why, path));
    job.run_directory = job.shown_directory = path;
    return;
  }
}

}  // namespace

std::optional<FeedItem> start_coordinator(Job& job, int output, const OutputRules& rules) {
  auto feed = make_socket_pair();
  auto input = passes_input(job.dialect) && !job.outlives ? make_pipe() : Pipe{};
  const pid_t coordinator = ::fork();
  if (coordinator < 0) throw os_error("cannot start the coordinator");
  if (coordinator == 0) become_coordinator(job, std::move(feed.theirs), std::move(input.read_end));
  feed.theirs.reset();
  job.followers.clear();
  input.read_end.reset();
  if (input.write_end) pass_input_to(std::move(input.write_end));

  Display display{job.detach ? -1 : output};
  display.apply(rules);
  auto last = display.show(feed.ours.get());
  if (last && last->kind == FeedItem::Kind::started) return last;
  int status = 0;
  ::waitpid(coordinator, &status, 0);
  if (!last) print_message("the coordinator " + ExitStatus::from_wait_status(status).describe());
  return last;
}

void print_run_directory(const Job& job, Format format) {
  print_result(format == Format::json ? json_object({{"run", job.run_directory}}) : job.shown_directory + "\n");
}

int run_command(const RunArguments& arguments) {
  for (const auto& note : arguments.notes) print_message("note: " + note);
  auto job =
      arguments.dry_run && arguments.meeting ? plan_joined_job(arguments, *arguments.meeting) : plan_job(arguments);
  for (const auto& note : differences_from_srun(job, arguments, own_environment())) print_message("note: " + note);
  if (arguments.dry_run) {
    print_result(arguments.format == Format::json
                     ? json_with_defaults(json_plan(job.manifest), arguments.defaults)
                     : printable(text_plan(job) + text_of_defaults(arguments.defaults, "Default:   ")));
    return 0;
  }
  const auto bundle = Bundle::installed();
  std::signal(SIGPIPE, SIG_IGN);
  loosen_own_limits();  // each node takes about ten descriptors, and each rank two
  if (arguments.check) check_before_run(arguments);
  if (const auto& place = arguments.meeting) {
    if (arguments.detach || !arguments.spares.empty()) throw Error{"--detach and --spares need -H"};
    end_on_signals();
    auto meeting = meet(*place, {own_host_name(), place->node_rank, place->nodes, place->job, bundle.id(),
                                 arguments.ranks_per_node, arguments.command, job.manifest.directory});
    if (meeting.leader) return follow_leader(meeting.leader, bundle, *place, arguments);
    job = plan_job(arguments, std::move(meeting.followers));
    find_writable_run_directory(job);
  }
  job.bundle = bundle;
  debug("run {} in {}, with agent {}", job.manifest.run_id, job.run_directory, bundle.id());
  for (Node node = 0; node < std::ssize(job.manifest.nodes); ++node)
    debug("node {} is {}", node, job.manifest.nodes[node].host);
  create_run_directory(job.run_directory, job.manifest);
  try {
    if (!job.manifest.is_attached()) {
      store_job(job);
      for (const auto& warning : warnings_about(job.manifest.nodes)) print_message("warning: " + warning);
      remember_latest_run(job.run_directory);
    }
  } catch (const Error& error) {
    print_message(std::string{"warning: "} + error.what());
  }

  // A sweep's own result takes the standard output.
  const auto last = start_coordinator(job, arguments.verb == Verb::shape_sweep ? STDERR_FILENO : STDOUT_FILENO,
                                      arguments.output_rules);
  if (last && last->kind == FeedItem::Kind::started) {
    print_run_directory(job, arguments.format);
    return 0;
  }
  if (!last) {
    // An agent whose stream goes through SSH cannot tell that from an outage, and would wait for --node-timeout.
    static_cast<void>(clear_up_after(job.run_directory, std::min(job.manifest.policy.grace, kGraceAfterDeath)));
    return job.manifest.is_attached() ? kExitNoResult : kExitOurFailure;
  }
  if (!job.manifest.is_attached()) return last->number;
  if (last->number != 0) return kExitNoResult;
  look_command({.command = LookArguments::Command::report, .run = job.run_directory, .format = arguments.format});
  return 0;
}

}  // namespace rankwatch
