// How the ranks have spent a span of the run, summed from the samples of its profiles.
//
// All nodes sample at the same moments, so a moment also shows who waits for whom.
#pragma once

#include <functional>

#include "diagnostics/model/time/phases.h"

namespace rankwatch {

// Seconds, by place. They are sorted by place.
class PlaceSeconds {
 public:
  void add(PlaceId place, double seconds);
  [[nodiscard]] auto begin() const { return entries_.begin(); }
  [[nodiscard]] auto end() const { return entries_.end(); }

 private:
  std::vector<std::pair<PlaceId, float>> entries_;
};

using PhaseSeconds = std::array<double, kPhaseCount>;

struct RankTotals {
  [[nodiscard]] double seconds() const;
  [[nodiscard]] double share(Phase phase) const { return phases.at(static_cast<std::size_t>(phase)) / seconds(); }
  [[nodiscard]] double waiting_share() const { return share(Phase::collective) + share(Phase::transfer); }

  PhaseSeconds phases{};
  PlaceSeconds places;
  double queued = 0;  // ready to run, without a processor
  double gpu_idle = 0;
  double gpu_seen = 0;  // for which the GPU's load is known
};

struct LinkTotals {
  double seconds = 0;  // for which data waited on it
  double measured = 0;
  double bytes = 0;  // that it would deliver in the `measured` seconds
};

struct TimeTotals {
  // The round stands for `round_seconds` of the run. Only its moments that pass `counts` are added.
  void add(const ClassifiedRound& round, const PlaceTable& places, double round_seconds,
           const std::function<bool(Millis)>& counts);
  void add(const TimeTotals& other);

  Millis from{};
  Millis until{};
  std::int64_t moments = 0;
  double seconds = 0;
  double all_waiting = 0;
  double most_waiting = 0;  // at least half of the ranks waited in a collective for the rest
  PhaseSeconds any_in{};    // at least one rank was in that phase
  std::map<Rank, RankTotals> ranks;
  PlaceSeconds awaited_places;  // where the rest were while most waited
  PlaceSeconds helper_places;
  std::map<std::pair<Node, Node>, LinkTotals> links;
  RankSlots latest;  // of a rank that waited for input, else of the first; without its places
  bool has_kernel_events = false;
  bool has_transfers = false;
};

}  // namespace rankwatch
