#include "launcher/cli/resume_command.h"

#include <csignal>
#include <cstdlib>
#include <thread>

#include "common/base/own_limits.h"
#include "common/base/strf.h"
#include "launcher/cli/latest_run.h"
#include "launcher/cli/plan.h"
#include "launcher/cli/printing.h"
#include "launcher/cli/run_command.h"
#include "launcher/coordinator/run_lock.h"
#include "launcher/launch/stored_job.h"

namespace rankwatch {
namespace {

constexpr Millis kLockTimeout = 2s;  // a coordinator that has just been killed may still hold the lock

void await_free_lock(const std::string& directory) {
  for (const auto deadline = monotonic_now() + kLockTimeout; host_of_coordinator(directory);) {
    if (monotonic_now() > deadline) throw why_unanswered(directory);
    std::this_thread::sleep_for(50ms);
  }
}

Job job_to_resume(const std::string& directory) {
  auto job = read_access(directory);
  if (!job) throw Error{directory + " is a copy of a run, or another user's", "resume the run directory itself"};
  read_stored_job(*job);
  find_targets_again(*job);
  for (const auto& [name, value] : job->slurm_variables) ::setenv(name.c_str(), value.c_str(), 1);
  // A coordinator may die after the agents have taken its term, and before it has written it. The clock covers that.
  const auto clock = std::chrono::duration_cast<Millis>(std::chrono::system_clock::now().time_since_epoch());
  job->term = std::max<std::int64_t>(claimed_term(directory) + 1, clock.count());
  job->is_running = read_launch(directory, job->manifest).has_value();
  std::signal(SIGPIPE, SIG_IGN);
  loosen_own_limits();
  return *job;
}

std::optional<int> exit_status_in(const std::string& directory) {
  std::optional<int> status;
  read_records(directory, read_manifest(directory), [&](const Record& record) {
    if (const auto* ended = std::get_if<Ended>(&record.event)) status = ended->exit_status;
  });
  return status;
}

}  // namespace

int resume_command(const LookArguments& arguments) {
  const auto directory = arguments.run.empty() ? latest_run() : arguments.run;
  if (!has_stored_job(directory)) {
    const auto status = exit_status_in(directory);
    if (!status) throw Error{"the run cannot be resumed: it was started without --detach, or has been stopped"};
    print_message(strf("the run has ended, with exit status {}; `rankwatch report` has its verdict", *status));
    return *status;
  }
  await_free_lock(directory);
  auto job = job_to_resume(directory);
  job.detach = arguments.detach;
  // The coordinator died before an attempt's launch, so that attempt begins again.
  if (!job.is_running) {
    job.earlier_attempt = job.attempt_id();
    replace_file(directory + "/" + kEventsFile, "");
  }
  const auto last = start_coordinator(job, STDOUT_FILENO);
  if (!last) throw why_unanswered(directory);
  if (last->kind == FeedItem::Kind::exit) return last->number;
  print_run_directory(job, arguments.format);
  return 0;
}

bool resume_to_stop(const std::string& directory) {
  if (!has_stored_job(directory)) return false;
  await_free_lock(directory);
  try {
    auto job = job_to_resume(directory);
    job.detach = job.is_unwanted = true;
    const auto last = job.is_running ? start_coordinator(job, -1) : std::nullopt;
    for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, SIG_DFL);
    return last && last->kind == FeedItem::Kind::started;
  } catch (const Error&) {
    return false;  // `stop` then ends the processes, without their last output
  }
}

Error why_unanswered(const std::string& directory) {
  if (const auto host = host_of_coordinator(directory))
    return Error{strf("the run has a coordinator, on {}", *host), "`rankwatch status` and `stop` reach it there"};
  const auto manifest = read_manifest(directory);
  if (has_stored_job(directory) && read_access(directory)) {
    return Error{
        strf("the run's coordinator is gone, and its ranks run on {}",
             manifest.policy.keeps_running ? "unwatched"
                                           : "for " + format_duration(manifest.policy.node_timeout) + " from then"),
        strf("`rankwatch resume {0}` takes the job over, and `rankwatch stop {0}` ends it", shell_quoted(directory))};
  }
  if (manifest.launcher_host == own_host_name())
    return Error{"the run's record breaks off: its coordinator was killed, or this is a copy"};
  return Error{
      strf("the run was started on {}; if it is still running, it answers only there", manifest.launcher_host)};
}

}  // namespace rankwatch
