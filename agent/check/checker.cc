#include "agent/check/checker.h"

#include <chrono>

#include "agent/observe/library_probe.h"
#include "agent/probes/probe_protocol.h"
#include "common/base/error.h"

namespace rankwatch {
namespace {

constexpr Millis kReapTimeout = 5s;

}  // namespace

void Checker::take(const CheckOrder& check) {
  if (check.subject == CheckSubject::clock) {
    send_(CheckAnswer{.wall_clock =
                          std::chrono::duration_cast<Millis>(std::chrono::system_clock::now().time_since_epoch())});
    return;
  }
  if (check.subject == CheckSubject::health) {
    read_health(check);
    return;
  }
  if (!probe_) probe_.emplace(loop_, children_, library_probe(bundle_, "checks", setup_.rank_program()));
  try {
    probe_->start(
        {}, [this](const std::string& frame) { finish(decode_check_answer(frame)); },
        [this] { finish({.failure = "the test crashed"}); });
    probe_->send(probe_request(check));
    deadline_ = loop_.after(
        check.deadline, [this, check] { finish({.failure = "it did not end in " + format_duration(check.deadline)}); });
  } catch (const Error& error) {
    send_(CheckAnswer{.failure = error.what()});
  }
}

// The answer is sent once the probe has exited, because the next check needs the probe's GPU memory and port.
void Checker::finish(const CheckAnswer& result) {
  const auto answer = [this, result] {
    if (std::exchange(deadline_, nullptr)) send_(result);
  };
  deadline_ = loop_.after(kReapTimeout, answer);
  probe_->stop(answer);
}

void Checker::read_health(const CheckOrder& check) {
  if (!health_) {
    health_.emplace(
        loop_, children_,
        HealthWatch::Sources{.probe = library_probe(bundle_, "gpus", setup_.rank_program()), .tool = setup_.gpu_tool()},
        [this](const Event& event) {
          if (const auto* health = std::get_if<Health>(&event)) last_health_.health = *health;
        });
  }
  health_->read(check.deadline, [this] { send_(last_health_); });
}

}  // namespace rankwatch
