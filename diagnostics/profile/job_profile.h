// Where a job's time goes: the answer of `rankwatch profile`.
#pragma once

#include "diagnostics/profile/bottlenecks.h"

namespace rankwatch {

// Of a rank's time. Its waiting for a late rank counts as what that rank is doing.
struct TimeShares {
  double compute = 0;
  double input = 0;
  double communication = 0;
  double storage = 0;
  double other = 0;

  [[nodiscard]] std::array<std::pair<const char*, double>, 5> named() const {
    return {{{"compute", compute},
             {"input", input},
             {"communication", communication},
             {"storage", storage},
             {"other", other}}};
  }
};

struct RankProfile {
  Rank rank = 0;
  TimeShares shares;
  double waiting_for_peers = 0;  // the part of those shares in which it waits for a late rank
  std::optional<double> gpu_idle;
};

struct Slowdown {
  Millis since{};
  double step_before = 0;
  double step_after = 0;
  std::string grown;                // the part of a step that has grown most
  std::optional<Bottleneck> cause;  // the first since then
};

struct RunHours {
  Millis starting{};
  Millis training{};
  Millis stalled{};
  Millis restarting{};
};

struct JobProfile {
  [[nodiscard]] std::optional<double> step_seconds_without(const Bottleneck& bottleneck) const {
    return step_seconds ? std::optional{*step_seconds * (1 - bottleneck.gain)} : std::nullopt;
  }

  std::optional<StepSeries> steps;
  std::optional<double> step_seconds;
  std::optional<double> first_step_seconds;
  std::vector<TimeTotals> spans;
  TimeTotals totals;
  std::vector<RankProfile> ranks;
  TimeShares mean_shares;
  std::vector<Bottleneck> bottlenecks;
  std::optional<Slowdown> slowdown;
  RunHours hours;
};

// It points into the model.
JobProfile profile_of(const JobModel& model);

// The part of a step that takes most seconds more in the second than in the first; empty if none does.
std::string part_that_grew(const TimeShares& before, double step_before, const TimeShares& after, double step_after);

}  // namespace rankwatch
