#include "diagnostics/model/profiles.h"

#include <algorithm>

#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/model/seen.h"
#include "diagnostics/model/stacks/profile_summary.h"

namespace rankwatch {
namespace {

constexpr std::size_t kKeptRounds = 4;

void add_functions(ProfiledRank& rank, const Frames& own) {
  for (const auto& frame : own)
    (&frame == &own.front() ? rank.innermost : rank.callers).insert(fingerprint(frame.function));
}

bool shows_steady_work(const ProfileRound& round, std::uint64_t bytes_per_second) {
  const auto is_unseen = [](const ProfiledRank& rank) { return rank.summary.starting || rank.summary.looks == 0; };
  const auto works = [](const ProfiledRank& rank) {
    return rank.summary.waiting < rank.summary.looks || rank.nccl_share || rank.gpu;
  };
  return round.ranks.size() > 1 && std::none_of(round.ranks.begin(), round.ranks.end(), is_unseen) &&
         (bytes_per_second > 0 || std::all_of(round.ranks.begin(), round.ranks.end(), works));
}

}  // namespace

void ProfileHistory::add(Millis time, const ProfileSummary& event, OwnPackages& packages) {
  ProfileRound round{.time = time, .backlogs = event.backlogs};
  std::set<Fingerprint> waits;
  for_each_rank(event.stacks, [&](RankStacks& stacks) {
    packages.learn_and_mark(stacks);
    const auto profile = stacks.profile.value_or(Profile{});
    auto& rank = round.ranks.emplace_back(ProfiledRank{
        .summary = summary_of(stacks.rank, profile), .nccl_share = profile.nccl_share, .gpu = profile.gpu});
    for (const auto& sample : profile.samples) {
      const auto own = own_frames(sample.python);
      add_functions(rank, own);
      if (!sample.wchan.empty() && any_has_trait(sample.python, FrameTrait::awaits_loader))
        rank.starved += sample.count;
      if (is_waiting(sample)) waits.insert(place_of(own));
    }
  });
  // The first release stored only the summaries.
  for (auto summary = event.ranks.begin(); event.stacks.ranks.empty() && summary != event.ranks.end(); ++summary) {
    auto& rank = round.ranks.emplace_back(ProfiledRank{*summary});
    for (const auto& place : summary->places) add_functions(rank, place.frames);
  }
  if (!shows_steady_work(round, event.bytes_per_second)) return;
  for (const auto& rank : round.ranks) {
    if (rank.gpu && rank.gpu->power_watts) watts[rank.summary.rank] = *rank.gpu->power_watts;
  }
  if (rounds.size() == kKeptRounds) rounds.pop_front();
  rounds.push_back(std::move(round));
  add_bounded(rates, {time, event.bytes_per_second});
  // A round may have caught the start of a hang, so its waits count only once the job is seen at work again.
  if (usual_waits.size() < kMostOfAKind) usual_waits.merge(latest_waits);
  latest_waits = std::move(waits);
}

}  // namespace rankwatch
