// One test for each rule of diagnostics/rules/scheduler. Each has a twin in which the rule must find nothing.
#include <doctest/doctest.h>

#include <csignal>

#include "tests/unit/scene.h"

namespace rankwatch {
namespace {

TEST_CASE("eviction: Slurm's signal counts, unless the job had failed well before") {
  Scene evicted;
  evicted.add(0, Evicted{"CANCELLED DUE TO TIME LIMIT"});
  CHECK(evicted.found("eviction") == "preempted");
  Scene twin;
  twin.end(1, {.code = 3});
  twin.work(5);
  twin.add(0, Evicted{"CANCELLED DUE TO TIME LIMIT"});
  CHECK(twin.found("eviction").empty());
}

TEST_CASE("reported-preemption: Slurm's notice counts, unless a whole new run follows it in the log") {
  const std::string notice =
      "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n";
  CHECK(found_by(explained(steps(5) + notice), "reported-preemption") == "preempted");
  CHECK(found_by(explained(notice + steps(60) + "Training finished\n"), "reported-preemption").empty());
}

TEST_CASE("reported-signal: the launcher was told to stop") {
  CHECK(found_by(explained(steps(5) + "Received 15 death signal, shutting down workers\n"), "reported-signal") ==
        "killed");
  CHECK(found_by(explained(steps(5)), "reported-signal").empty());
}

TEST_CASE("stop-request: a job that was told to stop has not finished") {
  Scene stopped;
  stopped.add({}, Stopping{.cause = StopCause::signal, .signal = SIGINT});
  CHECK(stopped.found("stop-request") == "none");
  Scene twin;
  twin.add({}, Stopping{.cause = StopCause::finished});
  CHECK(twin.found("stop-request").empty());
}

}  // namespace
}  // namespace rankwatch
