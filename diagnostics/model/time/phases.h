// Says what each sample of a profile shows a rank to be doing, and where in the user's code.
#pragma once

#include <array>
#include <map>

#include "common/records/records.h"
#include "diagnostics/knowledge/own_packages.h"

namespace rankwatch {

enum class Phase : std::uint8_t {
  compute,
  input,
  storage,
  gc,
  collective,  // it waits for other ranks there; on a GPU, it is in any kernel of NCCL's
  transfer,    // it waits for one other rank
  starting,    // or ending, or not seen
};
constexpr std::size_t kPhaseCount = 7;
constexpr std::array<std::string_view, kPhaseCount> names_of(Phase /*unused*/) {
  return {"compute", "input", "storage", "garbage collection", "collective", "send or receive", "starting"};
}
inline bool is_waiting(Phase phase) { return phase == Phase::collective || phase == Phase::transfer; }

struct SampledPlace {
  Frames frames;     // the user's, innermost first
  std::string call;  // of a library, that the innermost of those has made
  Phase phase = Phase::starting;
  bool waits_for_helper = false;
};
using PlaceId = std::uint16_t;

// Each place once. When it is full, a new place has only its phase.
class PlaceTable {
 public:
  PlaceTable();
  PlaceId id_of(SampledPlace place);
  [[nodiscard]] const SampledPlace& at(PlaceId id) const { return places_[id]; }

 private:
  std::vector<SampledPlace> places_;
  std::map<Fingerprint, PlaceId> ids_;
};

struct RankSlots {
  Rank rank = 0;
  std::int64_t first_slot = 0;
  std::vector<PlaceId> places;                   // one for each slot
  std::vector<std::pair<PlaceId, int>> helpers;  // with their counts
  double queued_share = 0;
  std::optional<double> gpu_idle_share;
  bool has_kernel_events = false;
  bool has_transfers = false;
  int child_count = 0;
  int processors = 0;
  int idle_processors = 0;
};

struct ClassifiedRound {
  Millis time{};  // of its end
  std::vector<RankSlots> ranks;
  std::vector<Backlog> backlogs;
};

// It has no ranks for a round of an earlier release, which has no slots.
ClassifiedRound classify_round(Millis time, const ProfileSummary& event, OwnPackages& packages, PlaceTable& places);

}  // namespace rankwatch
