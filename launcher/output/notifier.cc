#include "launcher/output/notifier.h"

#include <csignal>
#include <utility>

#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr Millis kDeadline = 30s;

}  // namespace

void Notifier::send(std::string report) {
  if (command_.empty()) return;
  reports_.push_back(std::move(report));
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
  runner_.run({.command = {"/bin/sh", "-c", command_}, .environment = own_environment(), .input = input.get()}, true,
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
