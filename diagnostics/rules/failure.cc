#include "diagnostics/rules/failure.h"

#include <algorithm>

#include "common/base/strf.h"
#include "diagnostics/rules/death.h"
#include "diagnostics/rules/disagreement.h"
#include "diagnostics/rules/hang.h"
#include "diagnostics/rules/network.h"

namespace rankwatch {
namespace {

bool is_cause(const Death& death) { return death.role == Role::cause; }

// A signal or a known message is a rank's own doing. Any other error may be a victim's way to say that its peer is
// gone.
bool is_surely_own(const Death& death) {
  return is_cause(death) && death.verdict.cause != Cause::exception && death.verdict.cause != Cause::unknown;
}

// The first snapshot of the failure is the one closest to it.
const Snapshot* snapshot_of(const Evidence& evidence, const Death& first) {
  for (const auto& [number, snapshot] : evidence.snapshots) {
    if (snapshot.asked.occasion == Occasion::failure && snapshot.time >= first.time && !snapshot.with_stacks.empty())
      return &snapshot;
  }
  return evidence.last_snapshot(Occasion::failure);
}

Verdict blame(const Evidence& evidence, const std::vector<Death>& deaths, const Death& first) {
  auto verdict = first.verdict;
  RankSet others;
  for (const auto& death : deaths) {
    if (death.kind == first.kind && death.role == first.role) {
      verdict.ranks.insert(death.verdict.ranks.begin(), death.verdict.ranks.end());
    } else if (is_surely_own(death)) {
      others.insert(death.rank);
      verdict.evidence.push_back(strf("{} also {}", name_ranks({death.rank}), death.verdict.summary));
    }
  }
  const bool all_alike = std::ssize(verdict.ranks) == evidence.world_size() && evidence.world_size() > 1;
  verdict.summary = strf(
      "{} {}{}", all_alike ? strf("all {} ranks", evidence.world_size()) : evidence.name_ranks_and_hosts(verdict.ranks),
      verdict.ranks.size() > 1 && verdict.summary.starts_with("was ") ? "were " : "",
      verdict.summary.substr(verdict.ranks.size() > 1 && verdict.summary.starts_with("was ") ? 4 : 0));
  verdict.ranks.merge(others);
  if (all_alike) verdict.ranks.clear();
  return verdict;
}

// For deaths that all point at someone else.
Verdict from_victims(const Evidence& evidence, const std::vector<Death>& deaths, const Snapshot* snapshot) {
  const auto& first = deaths.front();
  const bool timed_out =
      std::any_of(deaths.begin(), deaths.end(), [](const Death& death) { return death.role == Role::timed_out; });
  auto leavers = leavers_in(evidence);
  const auto stall = find_stall(evidence);
  if (timed_out && stall && !stall->waiters.empty() && (!stall->suspects.empty() || !broken_link(evidence, snapshot))) {
    auto seen = *stall;
    if (seen.snapshot == nullptr && !seen.suspects.empty()) seen.snapshot = snapshot;
    auto verdict = hang_verdict(evidence, seen);
    verdict.log_line = first.verdict.log_line;
    verdict.evidence.push_back(strf("the job's own time-out then ended {}", name_ranks({first.rank})));
    return verdict;
  }
  if (auto verdict = broken_link(evidence, snapshot)) return *verdict;
  if (!leavers.empty()) return early_exit_of(evidence, leavers, strf("{} then failed", name_ranks({first.rank})));

  auto verdict = blame(evidence, deaths, first);
  // One rank alone has lost something outside the job: the error is its own.
  const bool is_outside = deaths.size() == 1 && verdict.location &&
                          !contains_any(first.verdict.log_line, {"gloo", "NCCL", "c10d", "torch.distributed"});
  if (is_outside || evidence.world_size() == 1) {
    verdict.cause = Cause::exception;
    verdict.advice = "A connection or wait failed at that line. Check what it talks to.";
  } else {
    verdict.ranks.clear();
    verdict.evidence.emplace_back("every error is a complaint about another rank, and no rank failed on its own");
  }
  verdict.confidence = Confidence::possible;
  return verdict;
}

const Death* first_cause(const std::vector<Death>& deaths) {
  for (const auto test : {is_surely_own, is_cause}) {
    const auto found = std::find_if(deaths.begin(), deaths.end(), test);
    // An exception that came clearly first is not explained by a later signal.
    if (found == deaths.end()) continue;
    const auto earliest = std::find_if(deaths.begin(), deaths.end(), is_cause);
    return earliest->time + 1s < found->time ? &*earliest : &*found;
  }
  return nullptr;
}

}  // namespace

bool has_only_victims(const Evidence& evidence) {
  const auto deaths = deaths_in(evidence);
  return std::none_of(deaths.begin(), deaths.end(), is_cause) && leavers_in(evidence).empty();
}

std::optional<Verdict> failure_verdict(const Evidence& evidence) {
  if (std::none_of(evidence.ends.begin(), evidence.ends.end(), [](const auto& end) { return end.event.failed(); }))
    return std::nullopt;
  const auto deaths = deaths_in(evidence);
  const auto* snapshot = snapshot_of(evidence, deaths.front());
  const auto* cause = first_cause(deaths);

  // Of two ranks that disagree, it is the one that notices that dies.
  const bool may_disagree = cause == nullptr || cause->verdict.cause == Cause::collective_mismatch;
  auto verdict = may_disagree ? recorded_mismatch(evidence, snapshot) : std::nullopt;
  if (verdict) {
    verdict->log_line = (cause != nullptr ? *cause : deaths.front()).verdict.log_line;
  } else if (cause == nullptr) {
    verdict = from_victims(evidence, deaths, snapshot);
  } else {
    verdict = blame(evidence, deaths, *cause);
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
  if (!victims.empty())
    verdict->evidence.push_back(strf("the errors of {} only follow from this", name_ranks(victims)));
  if (verdict->snapshot == 0 && snapshot != nullptr) verdict->snapshot = snapshot->asked.snapshot;
  return verdict;
}

}  // namespace rankwatch
