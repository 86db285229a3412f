#include "diagnostics/rules/failure.h"

#include <algorithm>

#include "common/base/strf.h"
#include "diagnostics/model/blocker.h"
#include "diagnostics/model/exits.h"
#include "diagnostics/model/stacks/frames.h"
#include "diagnostics/model/stacks/rank_state.h"
#include "diagnostics/rules/disagreement.h"
#include "diagnostics/rules/hang.h"
#include "diagnostics/rules/network.h"

namespace rankwatch {
namespace {

bool is_cause(const Death& death) { return death.part == MessageRole::cause; }

// A signal or a known message is a rank's own doing. Any other error may be a victim's way to say that its peer is
// gone.
bool is_surely_own(const Death& death) {
  return is_cause(death) && !death.aborted && death.verdict.cause != Cause::exception &&
         death.verdict.cause != Cause::unknown;
}

// PyTorch's victims fail within its calls, so an exception outside them is a second cause.
bool is_independent(const JobModel& model, const Death& death) {
  return is_cause(death) && !death.aborted && death.verdict.confidence == Confidence::certain &&
         model.timelines.of(death.rank).has_torch && !death.verdict.log_line.starts_with("RuntimeError");
}

// The first snapshot of the failure is the one closest to it.
const Snapshot* snapshot_of(const JobModel& model, const Death& first) {
  for (const auto& [number, snapshot] : model.snapshots) {
    if (snapshot.asked.occasion == Occasion::failure && snapshot.time >= first.time && !snapshot.with_stacks.empty())
      return &snapshot;
  }
  return model.last_snapshot(Occasion::failure);
}

Verdict blame(const JobModel& model, const std::vector<Death>& deaths, const Death& first) {
  auto verdict = first.verdict;
  RankSet others;
  for (const auto& death : deaths) {
    if (death.kind == first.kind && death.part == first.part) {
      verdict.ranks.insert(death.verdict.ranks.begin(), death.verdict.ranks.end());
    } else if (is_surely_own(death) || is_independent(model, death)) {
      others.insert(death.rank);
      verdict.evidence.push_back(strf("{} also {}", name_ranks({death.rank}), death.verdict.summary));
    }
  }
  const bool all_alike = std::ssize(verdict.ranks) == model.world_size() && model.world_size() > 1;
  verdict.summary =
      strf("{} {}{}", all_alike ? strf("all {} ranks", model.world_size()) : model.name_ranks_and_hosts(verdict.ranks),
           verdict.ranks.size() > 1 && verdict.summary.starts_with("was ") ? "were " : "",
           verdict.summary.substr(verdict.ranks.size() > 1 && verdict.summary.starts_with("was ") ? 4 : 0));
  verdict.ranks.merge(others);
  if (all_alike) verdict.ranks.clear();
  return verdict;
}

// After a rank gave up waiting, those that are still in their own code are the ones that it waited for.
std::optional<Verdict> outlasted_wait(const JobModel& model, const std::vector<Death>& deaths,
                                      const Snapshot* snapshot) {
  const auto gave_up = std::find_if(deaths.begin(), deaths.end(),
                                    [](const Death& death) { return death.part == MessageRole::timed_out; });
  if (gave_up == deaths.end() || snapshot == nullptr) return std::nullopt;
  Verdict verdict{.cause = gave_up->verdict.cause == Cause::rendezvous ? Cause::rendezvous : Cause::hang,
                  .log_line = gave_up->verdict.log_line,
                  .advice = gave_up->verdict.advice};
  for (const auto& [rank, alike] : snapshot->kinds()) {
    const auto polled = state_of_rank(snapshot->ranks.at(rank));
    const bool waits =
        is_library_wait(polled.wait) || polled.wait == Wait::device || !model.timelines.peers_of(polled).empty();
    if (!waits && !polled.own_frames.empty()) verdict.ranks.insert(alike.begin(), alike.end());
  }
  for (const auto& death : deaths) verdict.ranks.erase(death.rank);
  if (verdict.ranks.empty()) return std::nullopt;
  const Rank first = *verdict.ranks.begin();
  show_rank(verdict, model, snapshot, first);
  const auto blocker = blocker_of(model, snapshot, first);
  if (!blocker.advice.empty()) verdict.advice = blocker.advice;
  verdict.chain = strf("{} → its own time-out → {}{}", gave_up->rank, first, blocker.chain);
  verdict.summary =
      strf("{} gave up waiting for {}{}", name_ranks({gave_up->rank}), model.name_ranks_and_hosts(verdict.ranks),
           verdict.location ? strf("; rank {} was still in {}", first, describe(*verdict.location)) : "");
  return verdict;
}

// For deaths that all point at someone else.
Verdict from_victims(const JobModel& model, const std::vector<Death>& deaths, const Snapshot* snapshot) {
  const auto& first = deaths.front();
  if (auto verdict = broken_link(model, snapshot)) return *verdict;
  if (auto verdict = outlasted_wait(model, deaths, snapshot)) return *verdict;

  // Only a communication library's error is surely about another rank.
  const bool names_library = contains_any(lower_case(first.verdict.log_line),
                                          {"gloo", "nccl", "c10d", "torch.distributed", "tensorpipe", "by peer ["});
  const auto leavers = leavers_in(model);
  if (!leavers.empty() && (names_library || 2 * std::ssize(leavers) <= model.world_size())) {
    return early_exit_of(model, leavers, strf("{} then failed", name_ranks({first.rank})));
  }
  auto verdict = blame(model, deaths, first);
  verdict.confidence = Confidence::possible;
  if (!names_library && first.verdict.location) {
    verdict.cause = Cause::exception;
    verdict.advice = "A connection or wait failed at that line. Check what it talks to.";
  } else {
    verdict.ranks.clear();
    verdict.evidence.emplace_back("every error is a complaint about another rank, and no rank failed on its own");
  }
  return verdict;
}

// The earliest, unless one that is more telling came at about the same time: a rank takes a while to die.
const Death* first_cause(const std::vector<Death>& deaths) {
  const auto due = [](const Death& death) {
    return death.time + (is_surely_own(death) ? 0s : death.verdict.cause != Cause::unknown ? 1s : 5s);
  };
  const Death* first = nullptr;
  for (const auto& death : deaths) {
    if (is_cause(death) && (first == nullptr || due(death) < due(*first))) first = &death;
  }
  return first;
}

}  // namespace

bool has_only_victims(const JobModel& model) {
  const auto deaths = deaths_in(model);
  return std::none_of(deaths.begin(), deaths.end(), is_cause) && leavers_in(model).empty();
}

std::optional<Verdict> failure_verdict(const JobModel& model) {
  if (std::none_of(model.ends.begin(), model.ends.end(), [](const auto& end) { return end.event.failed(); }))
    return std::nullopt;
  const auto deaths = deaths_in(model);
  const auto* snapshot = snapshot_of(model, deaths.front());
  const auto* cause = first_cause(deaths);

  // Of two ranks that disagree, it is the one that notices that dies.
  const bool may_disagree = cause == nullptr || cause->verdict.cause == Cause::collective_mismatch;
  auto verdict = may_disagree ? recorded_mismatch(model, snapshot) : std::nullopt;
  if (verdict) {
    verdict->log_line = (cause != nullptr ? *cause : deaths.front()).verdict.log_line;
  } else if (cause == nullptr) {
    verdict = from_victims(model, deaths, snapshot);
  } else {
    verdict = blame(model, deaths, *cause);
    if (may_disagree) {
      verdict->ranks.clear();
      verdict->evidence.emplace_back(
          "that rank noticed the mismatch; without the flight recorders nothing says who caused it");
    }
  }

  RankSet victims;
  for (const auto& death : deaths) {
    if (!verdict->ranks.empty() && !verdict->ranks.contains(death.rank)) victims.insert(death.rank);
  }
  if (!victims.empty()) verdict->evidence.push_back(strf("the errors of {} only follow from this", name_ranks(victims)));
  if (verdict->snapshot == 0 && snapshot != nullptr) verdict->snapshot = snapshot->asked.snapshot;
  return verdict;
}

}  // namespace rankwatch
