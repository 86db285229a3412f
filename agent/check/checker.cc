#include "agent/check/checker.h"

#include <chrono>

#include "agent/observe/library_probe.h"
#include "agent/probes/probe_protocol.h"
#include "common/base/error.h"

namespace rankwatch {
namespace {

constexpr Millis kReapPatience = 5s;

}  // namespace

void Examiner::take(const Exam& exam) {
  if (exam.subject == Subject::clock) {
    send_(Findings{.wall_clock =
                       std::chrono::duration_cast<Millis>(std::chrono::system_clock::now().time_since_epoch())});
    return;
  }
  if (exam.subject == Subject::health) {
    read_health(exam);
    return;
  }
  if (!probe_) probe_.emplace(loop_, children_, library_probe(bundle_, "exams", setup_.rank_program()));
  try {
    probe_->start(
        {}, [this](const std::string& frame) { finish(decode_findings(frame)); },
        [this] { finish({.failure = "the test crashed"}); });
    probe_->send(probe_request(exam));
    deadline_ = loop_.after(
        exam.deadline, [this, exam] { finish({.failure = "it did not end in " + format_duration(exam.deadline)}); });
  } catch (const Error& error) {
    send_(Findings{.failure = error.what()});
  }
}

// The answer waits for the probe to go: the next test needs its GPU memory and its port.
void Examiner::finish(const Findings& findings) {
  const auto answer = [this, findings] {
    if (std::exchange(deadline_, nullptr)) send_(findings);
  };
  deadline_ = loop_.after(kReapPatience, answer);
  probe_->stop(answer);
}

void Examiner::read_health(const Exam& exam) {
  if (!health_) {
    health_.emplace(
        loop_, children_,
        HealthWatch::Sources{.probe = library_probe(bundle_, "gpus", setup_.rank_program()), .tool = setup_.gpu_tool()},
        [this](const Event& event) {
          if (const auto* health = std::get_if<Health>(&event)) seen_.health = *health;
        });
  }
  health_->read(exam.deadline, [this] { send_(seen_); });
}

}  // namespace rankwatch
