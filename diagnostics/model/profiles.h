// How the ranks of a moving job spend their time, from the latest rounds of stack samples.
#pragma once

#include <deque>
#include <map>

#include "common/records/records.h"
#include "diagnostics/knowledge/own_packages.h"
#include "diagnostics/model/stacks/frames.h"

namespace rankwatch {

struct ProfiledRank {
  RankSummary summary;
  std::set<Fingerprint> innermost;  // the user's functions that it was found in
  std::set<Fingerprint> callers;    // and those that had called them
  std::optional<double> nccl_share;
  int starved = 0;  // the looks in which it slept until a loader's worker had a batch
  std::optional<GpuPace> gpu;
};

struct ProfileRound {
  Millis time{};
  std::vector<ProfiledRank> ranks;
  std::vector<Backlog> backlogs;
};

struct TrafficRate {
  Millis time{};
  std::uint64_t bytes_per_second = 0;
};

// It keeps only rounds in which every rank was at work, past its start-up and outside any pause.
struct ProfileHistory {
  void add(Millis time, const ProfileSummary& event, OwnPackages& packages);

  // Whether a rank of the moving job was ever seen to wait with these frames of the user's.
  [[nodiscard]] bool is_usual_wait(const Frames& own) const { return usual_waits.contains(place_of(own)); }

  // What the rank's GPU drew while the job last moved.
  [[nodiscard]] std::optional<int> usual_watts(Rank rank) const {
    return watts.contains(rank) ? std::optional{watts.at(rank)} : std::nullopt;
  }

  std::map<Rank, int> watts;
  std::deque<ProfileRound> rounds;  // the last few: each is as large as the job
  std::vector<TrafficRate> rates;   // of the whole run
  std::set<Fingerprint> usual_waits;
  std::set<Fingerprint> latest_waits;
};

}  // namespace rankwatch
