#include "agent/check/checker.h"

#include <chrono>

#include "agent/observe/library_probe.h"
#include "agent/probes/probe_protocol.h"
#include "common/base/error.h"

namespace rankwatch {
namespace {

constexpr Millis kReapTimeout = 5s;

}  // namespace

void Checker::take(const CheckOrder& order) {
  if (order.subject == Subject::clock) {
    send_(CheckAnswer{.wall_clock =
                          std::chrono::duration_cast<Millis>(std::chrono::system_clock::now().time_since_epoch())});
    return;
  }
  if (order.subject == Subject::health) {
    read_health(order);
    return;
  }
  if (!probe_) probe_.emplace(loop_, children_, library_probe(bundle_, "checks", setup_.rank_program()));
  try {
    probe_->start(
        {}, [this](const std::string& frame) { finish(decode_findings(frame)); },
        [this] { finish({.failure = "the test crashed"}); });
    probe_->send(probe_request(order));
    deadline_ = loop_.after(
        order.deadline, [this, order] { finish({.failure = "it did not end in " + format_duration(order.deadline)}); });
  } catch (const Error& error) {
    send_(CheckAnswer{.failure = error.what()});
  }
}

// The answer waits for the probe to go: the next test needs its GPU memory and its port.
void Checker::finish(const CheckAnswer& findings) {
  const auto answer = [this, findings] {
    if (std::exchange(deadline_, nullptr)) send_(findings);
  };
  deadline_ = loop_.after(kReapTimeout, answer);
  probe_->stop(answer);
}

void Checker::read_health(const CheckOrder& order) {
  if (!health_) {
    health_.emplace(
        loop_, children_,
        HealthWatch::Sources{.probe = library_probe(bundle_, "gpus", setup_.rank_program()), .tool = setup_.gpu_tool()},
        [this](const Event& event) {
          if (const auto* health = std::get_if<Health>(&event)) seen_.health = *health;
        });
  }
  health_->read(order.deadline, [this] { send_(seen_); });
}

}  // namespace rankwatch
