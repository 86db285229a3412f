#include "diagnostics/model/stacks/profile_summary.h"

#include <algorithm>

#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/model/stacks/frames.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostPlaces = 3;
constexpr std::size_t kMostFrames = 8;

}  // namespace

// A sample has no native frames, so a wait that the user's code makes directly shows only in the kernel's wait channel.
bool is_waiting(const ProfileSample& sample) {
  if (library_wait(sample.python, !sample.wchan.empty()).wait != Wait::none) return true;
  const auto call = library_call(sample.python);
  const bool is_direct = call.empty() || has_trait(call.front(), FrameTrait::wraps_system_call);
  return is_direct && contains_any(sample.wchan, {"futex", "wait_woken", "sk_wait", "unix_stream"});
}

RankSummary summary_of(Rank rank, const Profile& profile) {
  RankSummary summary{.rank = rank, .queued = profile.queued};
  std::map<Fingerprint, Place> places;
  for (const auto& sample : profile.samples) {
    summary.looks += sample.count;
    summary.starting |=
        library_wait(sample.python, true).wait == Wait::rendezvous || any_has_trait(sample.python, FrameTrait::imports);
    if (is_waiting(sample)) {
      summary.waiting += sample.count;
      continue;
    }
    auto own = own_frames(sample.python);
    own.resize(std::min(own.size(), kMostFrames));
    for (auto& frame : own)
      frame = {
          .function = frame.function, .file = frame.file, .line = frame.line, .in_own_package = frame.in_own_package};
    if (!own.empty()) places.try_emplace(place_of(own), Place{.frames = own}).first->second.count += sample.count;
  }
  for (auto& [key, place] : places) summary.places.push_back(std::move(place));
  std::stable_sort(summary.places.begin(), summary.places.end(),
                   [](const Place& a, const Place& b) { return a.count > b.count; });
  summary.places.resize(std::min(summary.places.size(), kMostPlaces));
  return summary;
}

}  // namespace rankwatch
