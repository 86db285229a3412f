#include "diagnostics/verdict/wording/program.h"

#include <algorithm>

#include "diagnostics/model/program/held_lock.h"
#include "diagnostics/verdict/wording/wording.h"

namespace rankwatch {
namespace {

constexpr int kShownBefore = 3;
constexpr int kShownAfter = 1;
constexpr std::size_t kMostQuotedLines = 2;
constexpr std::size_t kMostQuotedRanks = 8;
constexpr std::size_t kMostNamedModules = 3;

SourceExcerpt source_at(const JobModel& model, const Frame& frame) {
  return model.program.source.around(frame.file, frame.line, kShownBefore, kShownAfter);
}

// The others' line in the function in which they part from the culprit, else their innermost.
std::optional<OtherPlace> other_place_of(const Verdict& verdict, const Situation& situation) {
  if (!situation.stall || !verdict.location) return std::nullopt;
  const auto& stall = *situation.stall;
  std::map<Fingerprint, RankSet> places;
  for (const auto& [rank, state] : stall.states) {
    if (rank != verdict.stack_rank && !state->own_frames.empty()) places[place_of(state->own_frames)].insert(rank);
  }
  const auto most = std::max_element(places.begin(), places.end(),
                                     [](const auto& a, const auto& b) { return a.second.size() < b.second.size(); });
  if (most == places.end()) return std::nullopt;
  const auto& theirs = stall.state_of(*most->second.begin()).own_frames;
  const auto* parting = first_difference(stall.state_of(*verdict.stack_rank).own_frames, theirs).second;
  const auto& frame = parting != nullptr ? *parting : theirs.front();
  if (frame.file == verdict.location->file && frame.line == verdict.location->line) return std::nullopt;
  return OtherPlace{most->second, frame, source_at(situation.model, frame)};
}

Strings rare_line_evidence(const Verdict& verdict, const JobModel& model) {
  Strings lines;
  const auto ranks = verdict.ranks.size() <= kMostQuotedRanks ? verdict.ranks : RankSet{};
  for (const Rank rank : ranks) {
    for (const auto* line : model.program.printed_only_by(model.layout, model.commands.layout, rank)) {
      const bool is_known = contains(verdict.log_line, line->text) ||
                            line->time > model.timelines.last_moved() + model.policy().hang_timeout;
      if (is_known || lines.size() == kMostQuotedLines) continue;
      lines.push_back(strf("only rank {} printed, {}{}: {}", rank,
                           line->count > 1 ? strf("{} times, last ", line->count) : "",
                           "at " + name_moment(model, line->time), line->text));
    }
  }
  return lines;
}

std::string module_evidence(const JobModel& model, const Snapshot& snapshot) {
  Strings parts;
  for (const auto& [module, ranks] : fsdp_modules_in(model, snapshot)) {
    if (parts.size() < kMostNamedModules)
      parts.push_back(strf("{} on {}", is_one_of(module, {"''", "None"}) ? "the root module" : "module " + module,
                           name_ranks(ranks)));
  }
  return parts.empty() ? "" : "FSDP is at " + join(parts, ", and at ");
}

void add_held_lock(Verdict& verdict, const HeldLock& lock) {
  const auto name = lock.name.empty() ? "the lock" : "the lock " + lock.name;
  if (lock.is_own) {
    verdict.evidence.insert(verdict.evidence.begin(), strf("the thread waits for {}, which it holds itself", name));
    verdict.advice = advice("use-reentrant-lock");
    return;
  }
  const auto holder = lock.holder.tid == 0 ? "the main thread" : strf("thread {}", lock.holder_tid);
  verdict.evidence.insert(verdict.evidence.begin(),
                          strf("{} is held by {}{}{}", name, holder, in_own_code(lock.holder.frames),
                               lock.is_deadlock ? ", which waits for a lock that the first thread holds" : ""));
  verdict.holder = holder + ", which holds " + name;
  verdict.holder_stack = lock.holder.frames;
  verdict.advice = lock.is_deadlock ? advice("order-locks") : advice("look-at-holder");
}

// The variables of a loader's worker say which sample it is at.
std::string sample_evidence(const Verdict& verdict) {
  Strings parts;
  for (const auto& variable : verdict.variables) {
    const auto& value = variable.values.front().text;
    const bool is_index = is_one_of(variable.place.function, {"__getitem__", "__getitems__"}) &&
                          is_one_of(variable.name, {"index", "idx", "i", "item", "key", "indices", "path"});
    if (is_index) parts.push_back(strf("{} = {}", variable.name, value));
  }
  return parts.empty() ? "" : "it is loading the sample with " + join(parts, ", ");
}

}  // namespace

void add_program_evidence(Verdict& verdict, const Situation& situation) {
  const auto& model = situation.model;
  if (verdict.location) verdict.source = source_at(model, *verdict.location);
  if (!verdict.stack_rank || verdict.cause == Cause::straggler) return;
  const auto* snapshot = verdict.snapshot != 0 ? model.snapshots.find(verdict.snapshot) : situation.snapshot;
  verdict.variables = compare_variables(model, snapshot, *verdict.stack_rank, verdict.ranks);
  if (verdict.cause != Cause::hang && verdict.cause != Cause::collective_mismatch) return;
  verdict.others = other_place_of(verdict, situation);
  auto lines = rare_line_evidence(verdict, model);
  for (auto& line : Strings{sample_evidence(verdict), snapshot != nullptr ? module_evidence(model, *snapshot) : ""}) {
    if (!line.empty()) lines.push_back(line);
  }
  verdict.evidence.insert(verdict.evidence.begin(), lines.begin(), lines.end());
  if (const auto lock = held_lock_of(model, snapshot, *verdict.stack_rank)) add_held_lock(verdict, *lock);
}

}  // namespace rankwatch
