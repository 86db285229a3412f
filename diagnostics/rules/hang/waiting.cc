#include "diagnostics/rules/hang/waiting.h"

#include <algorithm>

#include "diagnostics/rules/exit/grouping.h"

namespace rankwatch {
namespace {

bool is_at_gpu(const RankState& state) {
  return state.wait == Wait::device || (state.sleep && state.sleep->path.starts_with("/dev/nvidia"));
}

// Whether the first stack is on an earlier line of the innermost function that both are in.
bool is_behind(const Frames& ours, const Frames& theirs) {
  const auto [mine, other] = first_difference(ours, theirs);
  return mine != nullptr && other != nullptr && mine->function == other->function && mine->line < other->line;
}

}  // namespace

Finding waiting_finding(const Situation& situation, Cause cause, RankSet culprits) {
  Finding finding{
      .cause = cause, .weight = culprits.empty() ? kWeightOfWait - 1 : kWeightOfWait, .ranks = std::move(culprits)};
  if (situation.snapshot != nullptr) {
    finding.snapshot = situation.snapshot->asked.snapshot;
    add_citation(finding, cite(*situation.snapshot));
  }
  if (const auto* timeout = first_timeout(situation)) add_citation(finding, cite_line(*timeout->event));
  if (!situation.stall) return finding;
  const auto& stall = *situation.stall;
  if (stall.is_hang()) finding.time = stall.since;
  if (!stall.unread.empty()) finding.confidence = Confidence::possible;
  for (const Rank rank : finding.ranks) {
    if (is_at_gpu(stall.state_of(rank))) finding.at_gpu.insert(rank);
  }
  const Rank shown = finding.ranks.empty() ? stall.states.begin()->first : *finding.ranks.begin();
  if (const auto& polled = situation.model.timelines.of(shown); !polled.spans.empty())
    add_citation(finding, {StackPoll::kType, polled.latest().until, situation.model.layout.node_of(shown)});
  return finding;
}

void show_rank(const Situation& situation, Finding& finding, Rank rank) {
  finding.stack = stack_of(situation.snapshot, rank, situation.stall ? situation.stall->state_of(rank) : RankState{});
}

bool all_ranks_wait(const Situation& situation) {
  // After a mismatch, which rank is behind says nothing.
  return situation.is_hung() && !situation.stall->waiters.empty() &&
         (situation.stall->suspects.empty() || !situation.nccl->mismatch().empty());
}

bool may_trust_one_moment(const Situation& situation) {
  return !situation.model.coverage.progress || all_ranks_wait(situation) ||
         (!situation.is_hung() && first_timeout(situation) != nullptr);
}

bool is_in_collective(const Situation& situation, Rank rank) {
  const auto wait = situation.stall->state_of(rank).wait;
  return wait == Wait::collective || (wait == Wait::device && situation.graph->waiters.at(rank).call.sequence != 0);
}

RankSet waiters_in(const Stall& stall, Wait wait) {
  auto ranks = stall.waiters;
  std::erase_if(ranks, [&](Rank rank) { return stall.state_of(rank).wait != wait; });
  return ranks;
}

RankGroups by_function(const Stall& stall, const RankSet& ranks) {
  RankGroups groups;
  for (const Rank rank : ranks) {
    const auto& own = stall.state_of(rank).own_frames;
    groups[own.empty() ? "" : own.front().function].insert(rank);
  }
  return groups;
}

RankGroups by_lines(const Stall& stall, const RankSet& ranks) {
  RankGroups groups;
  for (const Rank rank : ranks) groups[std::to_string(place_of(stall.state_of(rank).own_frames))].insert(rank);
  return groups;
}

// A wait that the moving job never made is the likeliest mistake. Otherwise it is the wait that is furthest behind in
// the program, since the other ranks got past that line.
Rank likeliest_stray(const Situation& situation, const RankSet& ranks) {
  const auto frames_of = [&](Rank rank) -> const Frames& { return situation.stall->state_of(rank).own_frames; };
  const auto is_usual = [&](Rank rank) { return situation.model.profiles.is_usual_wait(frames_of(rank)); };
  Rank stray = *ranks.begin();
  for (const Rank rank : ranks) {
    // A rank that has come to the end of its program shows no mistake.
    if (situation.stall->state_of(rank).call == "MPI_Finalize") continue;
    if (situation.stall->state_of(stray).call == "MPI_Finalize") stray = rank;
    if (is_usual(rank) != is_usual(stray) ? is_usual(stray) : is_behind(frames_of(rank), frames_of(stray)))
      stray = rank;
  }
  return stray;
}

const StandingError* first_timeout(const Situation& situation) {
  const auto found = std::find_if(situation.errors.begin(), situation.errors.end(), [&](const StandingError& error) {
    return error.role == MessageRole::timed_out && !surely_leads_outside(situation, error);
  });
  return found != situation.errors.end() ? &*found : nullptr;
}

}  // namespace rankwatch
