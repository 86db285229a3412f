#include "agent/observe/counter_taker.h"

#include "agent/probes/probe_protocol.h"
#include "common/base/error.h"
#include "common/wire/bundle.h"

namespace rankwatch {
namespace {

constexpr Millis kDeadline = 15s;

}  // namespace

CounterTaker::CounterTaker(EventLoop& loop, Children& children, const std::string& bundle,
                           std::function<LocalJob()> job, std::function<void(Event)> on_event)
    : loop_{loop},
      probe_{loop, children, {agent_command(bundle, "samples")}},
      job_{std::move(job)},
      on_event_{std::move(on_event)} {}

void CounterTaker::start(Millis interval) {
  ticks_ = loop_.every(interval, [this] { ask(); });
}

void CounterTaker::stop() {
  ticks_.reset();
  probe_.stop();
}

// The next probe starts once this one has been reaped.
void CounterTaker::forget_connections() {
  if (!probe_.is_started()) return;
  asked_at_ = monotonic_now();
  probe_.stop([this] { asked_at_.reset(); });
}

void CounterTaker::ask() {
  if (asked_at_) {
    if (monotonic_now() - *asked_at_ > kDeadline) give_up("the probe did not answer in " + format_duration(kDeadline));
    return;
  }
  const auto job = job_();
  if (job.roots.empty()) return;
  try {
    const auto on_sample = [this](const std::string& frame) {
      asked_at_.reset();
      on_event_(decode_sample(frame));
    };
    if (!probe_.is_started()) probe_.start({}, on_sample, [this] { give_up("the probe died"); });
    probe_.send(probe_request(job));
    asked_at_ = monotonic_now();
  } catch (const Error& error) {
    give_up(error.what());
  }
}

void CounterTaker::give_up(const std::string& why) {
  probe_.stop();
  asked_at_.reset();
  if (!std::exchange(warned_, true))
    on_event_(Warning{"reading the ranks' counters failed, and will be tried again: " + why});
}

}  // namespace rankwatch
