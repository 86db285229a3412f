// The stacks of some ranks could not be read, so a hang may go unseen, or be blamed on the wrong rank.
#include <algorithm>

#include "diagnostics/model/groups.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {
namespace {

// The running ranks that the last two polls of this stillness have both failed to read.
RankGroups unread_in_polls(const JobModel& model) {
  RankGroups by_reason;
  for (const Rank rank : model.run.running) {
    const auto& spans = model.timelines.of(rank).spans;
    const auto has_failed = [&](const Span& span) {
      return span.until > model.timelines.last_traffic() && !span.state->why_unreadable.empty();
    };
    if (spans.size() >= 2 && std::all_of(spans.end() - 2, spans.end(), has_failed))
      by_reason[spans.back().state->why_unreadable].insert(rank);
  }
  return by_reason;
}

// A Python of a version that the agent does not know has native frames, but none of the program's.
void add_unknown_pythons(const JobModel& model, RankGroups& by_reason) {
  const auto* snapshot = model.snapshots.last();
  if (snapshot == nullptr) return;
  for (const auto& [rank, own] : snapshot->ranks) {
    for (const auto& process : snapshot->processes_of(rank).processes) {
      if (!process.python_version.empty() && !process.unreadable.empty()) by_reason[process.unreadable].insert(rank);
    }
  }
}

}  // namespace

Findings rules::unread_stacks(const Situation& situation) {
  const auto& model = situation.model;
  const auto* snapshot = model.manifest.is_attached() ? model.snapshots.last() : nullptr;
  RankGroups by_reason;
  if (snapshot != nullptr) {
    for (const auto& [rank, own] : snapshot->ranks) {
      const auto& stacks = snapshot->processes_of(rank);
      const auto& reason = stacks.processes.empty() ? stacks.unreadable : stacks.processes.front().unreadable;
      if (!reason.empty()) by_reason[reason].insert(rank);
    }
  } else {
    by_reason = unread_in_polls(model);
    if (by_reason.empty() && situation.stall && !situation.stall->unread.empty())
      by_reason[""] = situation.stall->unread;
    add_unknown_pythons(model, by_reason);
  }
  Findings findings;
  const auto citation = snapshot != nullptr ? cite(*snapshot) : Citation{StackPoll::kType, model.run.now};
  for (const auto& [reason, ranks] : by_reason)
    findings.push_back({.role = FindingRole::context,
                        .witnesses = ranks,
                        .cites = {citation},
                        .details = details::UnreadStacks{reason}});
  // All that `attach` can then say is whether the ranks exchange data.
  const bool is_still = model.run.now - model.timelines.last_moved() >= model.policy().hang_timeout;
  if (snapshot != nullptr && !findings.empty() && is_still && !situation.is_hung() && model.run.lost_nodes.empty()) {
    findings.push_back({.cause = Cause::unknown,
                        .confidence = Confidence::possible,
                        .snapshot = snapshot->asked.snapshot,
                        .cites = {citation},
                        .details = details::StillWithoutStacks{}});
  }
  return findings;
}

}  // namespace rankwatch
