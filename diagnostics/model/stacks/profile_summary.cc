#include "diagnostics/model/stacks/profile_summary.h"

#include <algorithm>
#include <map>

#include "common/base/text.h"
#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/model/stacks/frames.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostPlaces = 3;
constexpr std::size_t kMostFrames = 8;

// A profile has no native frames, so a wait that the user's code makes directly shows only in the kernel's wait
// channel.
bool is_waiting(const ProfileSample& sample) {
  if (library_wait(sample.python, !sample.wchan.empty()).wait != Wait::none) return true;
  const auto call = library_call(sample.python);
  const bool is_direct =
      call.empty() || contains_any(call.front().file, {"/socket.py", "/multiprocessing/synchronize.py"});
  return is_direct && contains_any(sample.wchan, {"futex", "wait_woken", "sk_wait", "unix_stream"});
}

}  // namespace

bool shows_steady_work(const ProfileSummary& pace) {
  return pace.ranks.size() > 1 &&
         std::none_of(pace.ranks.begin(), pace.ranks.end(),
                      [](const RankSummary& rank) { return rank.starting || rank.looks == 0; }) &&
         (pace.bytes_per_second > 0 || std::all_of(pace.ranks.begin(), pace.ranks.end(),
                                                   [](const RankSummary& rank) { return rank.waiting < rank.looks; }));
}

RankSummary summary_of(Rank rank, const Profile& profile) {
  RankSummary pace{.rank = rank, .queued = profile.queued};
  std::map<Fingerprint, Place> places;
  for (const auto& sample : profile.samples) {
    pace.looks += sample.count;
    const auto imports = [](const Frame& frame) { return contains(frame.file, "importlib._bootstrap"); };
    pace.starting |= library_wait(sample.python, true).wait == Wait::rendezvous ||
                     std::any_of(sample.python.begin(), sample.python.end(), imports);
    if (is_waiting(sample)) {
      pace.waiting += sample.count;
      continue;
    }
    auto own = own_frames(sample.python);
    own.resize(std::min(own.size(), kMostFrames));
    for (auto& frame : own) frame = {.function = frame.function, .file = frame.file, .line = frame.line};
    if (!own.empty()) places.try_emplace(place_of(own), Place{.frames = own}).first->second.count += sample.count;
  }
  for (auto& [key, place] : places) pace.places.push_back(std::move(place));
  std::stable_sort(pace.places.begin(), pace.places.end(),
                   [](const Place& a, const Place& b) { return a.count > b.count; });
  pace.places.resize(std::min(pace.places.size(), kMostPlaces));
  return pace;
}

}  // namespace rankwatch
