#include "launcher/output/notifier.h"

#include <csignal>
#include <utility>

#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/strf.h"
#include "common/records/run_directory.h"
#include "launcher/launch/clock_time.h"

namespace rankwatch {
namespace {

constexpr Millis kDeadline = 30s;

nlohmann::ordered_json description_of(const Job& job) {
  nlohmann::ordered_json platform_id;
  for (const auto* name : {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"}) {
    if (platform_id.is_null() && !own_variable(name).empty()) platform_id = own_variable(name);
  }
  return {{"command", job.manifest.command},
          {"job_id", platform_id},
          {"host", own_host_name()},
          {"directory", job.run_directory},
          {"report", strf("{}/{}", job.run_directory, kReportFile)},
          {"started_at", job.manifest.started_at},
          {"notified_at", time_now("%FT%TZ", true)}};
}

}  // namespace

void Notifier::send(const std::string& report) {
  if (job_.notify.empty()) return;
  auto whole = nlohmann::ordered_json::parse(report);
  whole["run"] = description_of(job_);
  reports_.push_back(json::text_of(whole, 2) + "\n");
  if (reports_.size() == 1) go_on();
}

void Notifier::when_done(Callback on_done) {
  on_done_ = std::move(on_done);
  if (reports_.empty()) go_on();
}

void Notifier::go_on() {
  if (reports_.empty()) {
    if (on_done_) std::exchange(on_done_, nullptr)();
    return;
  }
  const auto input = memory_file(reports_.front());
  runner_.run({.command = {"/bin/sh", "-c", job_.notify}, .environment = own_environment(), .input = input.get()}, true,
              kDeadline, [this, deadline = monotonic_now() + kDeadline](const CommandResult& result) {
                if (!result.problem.empty())
                  on_failure_(strf("warning: the --notify command {}: {}", result.problem,
                                   shortened(printable(trim(result.output)), 200)));
                await_background(deadline);
              });
}

// What the command has put in the background may be the notification itself, so it gets the same time.
void Notifier::await_background(Millis deadline) {
  const bool is_late = monotonic_now() >= deadline;
  const pid_t group = runner_.process_group();
  if (group != 0 && ::kill(-group, is_late ? SIGKILL : 0) == 0 && !is_late) {
    next_look_ = loop_.after(20ms, [this, deadline] { await_background(deadline); });
    return;
  }
  reports_.pop_front();
  go_on();
}

}  // namespace rankwatch
