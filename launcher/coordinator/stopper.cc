#include "launcher/coordinator/stopper.h"

namespace rankwatch {
namespace {

constexpr Millis kStoppingTimeout = 6s;  // with a silent node
constexpr Millis kLastOutput = 200ms;    // for helpers such as `tee` to pass on what they have
constexpr Millis kServersTimeout = 2s;   // for them to end by themselves once the workers have

}  // namespace

// Someone who stops a job that stands still will want to know where it stood. Slurm has signalled the ranks already.
bool Stopper::wants_stacks(const Stopping& why) const {
  const auto& model = journal_.model();
  if (why.cause != StopCause::signal || model.run.phase != RunPhase::running || model.manifest.is_attached())
    return false;
  const auto stall = find_stall(model);
  const bool is_still = journal_.now() - model.timelines.last_moved() > sample_interval(model.policy()) * 3 / 2;
  return stall ? snapshot_of(model, *stall) == nullptr
               : is_still && model.timelines.last_traffic() > launch_time(model.run);
}

void Stopper::stop(const Stopping& why) {
  if (step_ != Step::none) return;
  launch_.cancel();
  const bool takes_stacks = wants_stacks(why);
  step_ = Step::taking_stacks;
  if (takes_stacks) snapshots_.take_before_signal([this, cause = why.cause](int /*number*/) { signal(cause); });
  journal_.record({}, why);
  if (!takes_stacks) signal(why.cause);
}

void Stopper::carry_on(StopCause cause) {
  if (step_ == Step::none) step_ = Step::taking_stacks;
  signal(cause);
}

void Stopper::signal(StopCause cause) {
  if (step_ != Step::taking_stacks) return;
  step_ = Step::signalled;
  Millis delay{};
  if (cause == StopCause::finished) delay = journal_.model().run.running.empty() ? kLastOutput : kServersTimeout;
  fleet_.wind_down(kStoppingTimeout);
  fleet_.send_to_all(Stop{.grace = journal_.model().policy().grace, .delay = delay});
  check();
}

void Stopper::hurry(Millis grace) {
  signal(StopCause::signal);
  fleet_.send_to_all(Stop{.grace = grace});
  if (grace == 0ms) fleet_.wind_down(1s);
}

void Stopper::check() {
  if (step_ != Step::signalled || !fleet_.is_finished()) return;
  step_ = Step::dismissing;
  fleet_.dismiss(on_gone_);
}

}  // namespace rankwatch
