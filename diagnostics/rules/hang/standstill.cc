// The job stands still, or stood still when it was ended, but not for long enough to be hung.
#include <algorithm>

#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {
namespace {

constexpr Millis kShortestStandstill = 3s;

}  // namespace

Findings rules::standstill(const Situation& situation) {
  if (!situation.stall || situation.is_hung()) return {};
  const auto& stall = *situation.stall;
  const auto& policy = situation.model.policy();
  // Ranks that do not wait for each other, and that wake now and then, are only quiet.
  const bool is_only_quiet = stall.waiters.empty() && stall.limit != policy.hang_timeout;
  if (stall.lasted < std::min(kShortestStandstill, policy.hang_timeout / 2) || is_only_quiet) return {};
  auto finding = waiting_finding(situation, Cause::none, {});
  finding.role = FindingRole::context;
  finding.confidence = stall.activity == Activity::working ? Confidence::likely : Confidence::possible;
  finding.witnesses = stall.suspects;
  show_rank(situation, finding, *(stall.suspects.empty() ? stall.waiters : stall.suspects).begin());
  finding.details = details::Standstill{};
  return {finding};
}

}  // namespace rankwatch
