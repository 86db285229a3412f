// A log ends in stacks from gdb, py-spy or faulthandler. The process that does not wait like the rest holds them up.
#include "diagnostics/import/stack_dumps.h"

#include <algorithm>

#include "common/base/strf.h"
#include "common/records/code_origin.h"
#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/model/stacks/rank_state.h"
#include "diagnostics/model/stacks/threads.h"
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {
namespace {

constexpr std::int64_t kStepsToSurvive = 3;

// The latest dump of each process.
std::vector<const PrintedStacks*> latest_dumps(const OutputModel& output) {
  std::vector<const PrintedStacks*> dumps;
  std::map<std::string, std::size_t> by_source;
  for (const auto& [key, dump] : output.stacks) {
    // An error of PyTorch's or of a runtime comes with frames of its own, which are no dump of a waiting process.
    const auto& thread = dump.process.threads.front();
    const bool is_of_c10 = !dump.lines.empty() && dump.lines.begin()->second.starts_with("frame #");
    const bool throws = !thread.native.empty() && has_trait(thread.native.front(), FrameTrait::throws);
    if (is_of_c10 || throws || thread.name == kThreadOfError) continue;
    const auto source = dump.source.key();
    const auto [entry, is_new] =
        by_source.try_emplace(source.empty() ? strf("#{}", dumps.size()) : source, dumps.size());
    if (is_new) dumps.emplace_back();
    dumps[entry->second] = &dump;
  }
  return dumps;
}

// The line of the innermost call that waits, or else of the first frame that is more than a lock or a queue.
QuotedLine telling_line(const PrintedStacks& dump, const Frames& frames, const std::string& call) {
  const auto telling = std::find_if(frames.begin(), frames.end(), [&](const Frame& frame) {
    if (!call.empty()) return !frame.function.empty() && library_wait({frame}, true).wait != Wait::none;
    return is_own_code(frame) || (frame.module.empty() && !has_trait(frame, FrameTrait::synchronizes));
  });
  const auto line =
      telling != frames.end() ? dump.lines.find(strf("{}:{}", telling->function, telling->line)) : dump.lines.end();
  return {line != dump.lines.end() ? line->second : ""};
}

}  // namespace

Findings rules::stack_dumps(const Situation& situation) {
  const auto& output = situation.model.output;
  // We take better stacks of a job that we watch. And a process that crashes prints its stacks too.
  const bool has_crash = std::any_of(situation.errors.begin(), situation.errors.end(),
                                     [](const StandingError& error) { return error.event->cause() == Cause::crash; });
  if (situation.model.coverage.progress || (has_crash && first_timeout(situation) == nullptr)) return {};
  const auto dumps = latest_dumps(output);
  if (dumps.empty() || output.steps_after(dumps.back()->place) >= kStepsToSurvive) return {};
  // A job may print its stacks on the scheduler's signal, wherever it happens to be.
  const auto is_earlier_notice = [&](const StandingError& error) {
    const auto& notice = error.event->place;
    return error.event->cause() == Cause::preempted && notice.file == dumps.back()->place.file &&
           std::all_of(dumps.begin(), dumps.end(), [&](const auto* dump) { return is_before(notice, dump->place); });
  };
  if (std::any_of(situation.errors.begin(), situation.errors.end(), is_earlier_notice)) return {};

  // The dumps' indices stand for ranks here, since a dump need not say its rank.
  RankSet not_waiting;
  RankGroups calls;
  RankGroups places;
  for (int index = 0; index < std::ssize(dumps); ++index) {
    const auto state = state_of_rank({.processes = {dumps[index]->process}});
    if (state.wait == Wait::none) not_waiting.insert(index);
    if (state.wait == Wait::collective && !state.call.empty()) calls[state.call].insert(index);
    places[std::to_string(place_of(state.own_frames))].insert(index);
  }
  const bool disagree = not_waiting.empty() && calls.size() > 1;
  const bool few_are_awaited = !not_waiting.empty() && 2 * not_waiting.size() <= dumps.size();
  const auto odd = few_are_awaited ? not_waiting : odd_ones_of(disagree ? calls : places);
  RankSet culprits;
  for (const int index : odd) {
    if (dumps[index]->source.rank) culprits.insert(*dumps[index]->source.rank);
  }
  if (culprits.empty() && first_timeout(situation) != nullptr) return {};

  const auto& shown = *dumps[odd.empty() ? 0 : static_cast<int>(*odd.begin())];
  const RankStacks stacks{.processes = {shown.process}};
  const auto call = state_of_rank(stacks).call;
  auto finding = waiting_finding(situation, disagree ? Cause::collective_mismatch : Cause::hang, culprits);
  finding.confidence = few_are_awaited ? Confidence::likely : Confidence::possible;
  finding.stack = {chain_to_blocking_thread(stacks).back().frames, shown.source.rank, shown.source.pid};
  finding.line = telling_line(shown, finding.stack.frames, call);
  add_citation(finding, cite_line(shown));
  finding.details = details::StackDumps{&shown, call, dumps.size(), odd.size()};
  return {finding};
}

}  // namespace rankwatch
