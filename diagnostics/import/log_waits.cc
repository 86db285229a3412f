#include "diagnostics/import/log_waits.h"

#include <algorithm>

#include "common/base/strf.h"
#include "common/records/code_origin.h"
#include "diagnostics/import/log_findings.h"
#include "diagnostics/import/parsers/ras_reply.h"
#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/model/collectives.h"
#include "diagnostics/model/stacks/frames.h"
#include "diagnostics/model/stacks/rank_state.h"
#include "diagnostics/model/stacks/threads.h"
#include "diagnostics/rules/disagreement.h"

namespace rankwatch {
namespace {

constexpr auto kSameCalls =
    "Every rank must make the same collective calls in the same order, with equal sizes and types. Look for a "
    "condition on the rank or on its data.";
constexpr auto kGetStack =
    "See what it was doing. Next time, `rankwatch attach` or `rankwatch run` gives its stack while it hangs.";

RankSet all_but(const JobModel& model, const RankSet& ranks) {
  RankSet rest;
  for (Rank rank = 0; rank < model.world_size(); ++rank) {
    if (!ranks.contains(rank)) rest.insert(rank);
  }
  return rest;
}

// The odd ones out of the largest group; nothing if the largest groups tie.
RankSet odd_ones(const std::map<std::string, RankSet>& groups) {
  std::size_t total = 0;
  for (const auto& [name, ranks] : groups) total += ranks.size();
  const auto odd = minority_of(groups);
  return odd.size() < total ? odd : RankSet{};
}

std::optional<Verdict> differing_calls(const JobModel& model) {
  std::map<std::int64_t, std::map<std::string, RankSet>> by_sequence;
  for (const auto& [rank, timeout] : model.logs->timeouts) {
    const auto& call = timeout.call;
    if (contains_any(call.call, {"SEND", "RECV", "COALESCED"})) continue;
    by_sequence[call.sequence][call.call + (is_one_of(call.call, {"ALLTOALL", "ALLTOALL_BASE", "GATHER", "SCATTER"}) ||
                                                    call.sizes.empty()
                                                ? ""
                                                : " of " + call.sizes)]
        .insert(rank);
  }
  for (const auto& [sequence, sides] : by_sequence) {
    if (sides.size() < 2) continue;
    Verdict verdict{.cause = Cause::collective_mismatch, .ranks = odd_ones(sides), .advice = kSameCalls};
    for (const auto& [call, ranks] : sides) verdict.evidence.push_back(strf("{}: {}", name_ranks(ranks), call));
    const auto& shown =
        model.logs->timeouts.at(verdict.ranks.empty() ? *sides.begin()->second.begin() : *verdict.ranks.begin());
    verdict.log_line = shown.text;
    verdict.summary = verdict.ranks.empty()
                          ? strf("the ranks timed out in different calls as collective #{}", sequence)
                          : strf("{} timed out in {} as collective #{}, where the others were in another call",
                                 model.name_ranks_and_hosts(verdict.ranks), shown.call.call, sequence);
    return verdict;
  }
  return std::nullopt;
}

// With no rank missing, one whose traceback is in another collective than all the others' has strayed.
std::optional<Verdict> differing_tracebacks(const JobModel& model) {
  std::map<Rank, const LogEvent*> firsts;
  for (const auto& one : model.logs->sightings) {
    if (one.source.rank && !one.frames.empty() &&
        (one.part() == MessageRole::timed_out || one.part() == MessageRole::peer_gone))
      firsts.emplace(*one.source.rank, &one);
  }
  std::map<std::string, RankSet> calls;
  for (const auto& [rank, one] : firsts) calls[library_wait(one->frames, true).call].insert(rank);
  if (std::ssize(firsts) < model.world_size() || calls.size() != 2 || calls.contains("")) return std::nullopt;
  const auto odd = odd_ones(calls);
  if (odd.size() != 1) return std::nullopt;
  const auto& shown = *firsts.at(*odd.begin());
  const auto wait = library_wait(shown.frames, true);
  if (wait.wait != Wait::collective || shown.part() != MessageRole::timed_out) return std::nullopt;
  Verdict verdict{
      .cause = Cause::collective_mismatch,
      .ranks = odd,
      .confidence = Confidence::possible,
      .summary = strf("{} timed out in {}, and all others were in {}", model.name_ranks_and_hosts(odd), wait.call,
                      (calls.begin()->first == wait.call ? *calls.rbegin() : *calls.begin()).first),
      .log_line = shown.text,
      .advice = kSameCalls};
  verdict.set_stack(shown.frames, name_ranks(odd));
  return verdict;
}

// Whom all that gave up say they waited for.
RankSet awaited_by_all(const LogFindings& logs) {
  std::set<RankSet> answers;
  for (const auto& one : logs.sightings) {
    if (one.part() == MessageRole::timed_out) answers.insert(one.awaited);
  }
  return answers.size() == 1 ? *answers.begin() : RankSet{};
}

std::optional<Verdict> from_recorders(const JobModel& model) {
  if (model.dumps.empty()) return std::nullopt;
  if (auto verdict = recorded_mismatch(model, nullptr)) return verdict;
  const Collectives collectives{model, nullptr};
  RankSet absent;
  RankSet waiters;
  const Collective* awaited = nullptr;
  for (const auto& [rank, calls] : model.dumps) {
    const auto* call = collectives.pending(rank);
    if (call == nullptr) continue;
    waiters.insert(rank);
    absent.merge(collectives.absent_from(*(awaited = call)));
  }
  if (awaited == nullptr) return std::nullopt;
  std::erase_if(absent, [&](Rank rank) { return waiters.contains(rank); });
  if (absent.empty() && std::ssize(model.dumps) == model.world_size() - 1) absent = all_but(model, waiters);
  return Verdict{
      .cause = Cause::hang,
      .ranks = absent,
      .summary = strf("{} waited in {}{}", name_ranks(waiters), name_collective(*awaited),
                      absent.empty() ? ", and the dumps single out no rank"
                                     : strf(" for {}, which never began it", model.name_ranks_and_hosts(absent))),
      .advice = absent.empty()
                    ? "Collect the dumps of all ranks. If all began the call, run `rankwatch check` on the nodes."
                    : kGetStack};
}

std::optional<Verdict> from_stalls(const JobModel& model) {
  const auto& stalls = model.logs->stalls;
  if (stalls.empty()) return std::nullopt;
  const auto& last = stalls.back();
  const bool went_on = model.logs->files[last.place.file].end.steps > last.place.steps;
  std::map<std::string, RankSet> groups;
  for (const auto& stall : stalls) {
    if (stall.place.steps == last.place.steps && stall.lists_ready == last.lists_ready)
      groups[format_ranks(stall.ranks)] = stall.ranks;
  }
  Verdict verdict{.cause = went_on ? Cause::straggler : Cause::hang, .log_line = last.text, .advice = kGetStack};
  if (groups.size() > 1 && !went_on) {
    // The smallest set is the odd one whether it is listed as ready for one call or as missing from another.
    verdict.cause = Cause::collective_mismatch;
    verdict.ranks = odd_ones(groups);
    verdict.advice = kSameCalls;
    verdict.summary = strf("{} asked Horovod for other operations than the rest",
                           verdict.ranks.empty() ? "some ranks" : model.name_ranks_and_hosts(verdict.ranks));
    return verdict;
  }
  verdict.ranks = last.lists_ready ? all_but(model, last.ranks) : last.ranks;
  verdict.summary = strf("the others {} for {} in Horovod", went_on ? "kept having to wait" : "waited in vain",
                         verdict.ranks.empty() ? "some ranks" : model.name_ranks_and_hosts(verdict.ranks));
  return verdict;
}

std::optional<Verdict> from_ras(const JobModel& model) {
  const auto reply = parse_ras_reply(model.logs->ras);
  if (!reply || (reply->missing.empty() && reply->behind.empty() && reply->ahead.empty())) return std::nullopt;
  const bool is_missing = !reply->missing.empty();
  Verdict verdict{.cause = !is_missing && !reply->ahead.empty() ? Cause::collective_mismatch : Cause::hang,
                  .advice = kGetStack};
  for (const auto& one : is_missing ? reply->missing : reply->behind.empty() ? reply->ahead : reply->behind)
    verdict.ranks.insert(one.rank);
  verdict.summary = strf("NCCL's RAS finds {} {}", name_ranks(verdict.ranks),
                         is_missing                     ? "stopped or dead"
                         : verdict.cause == Cause::hang ? "behind the others"
                                                        : "in another operation than the others");
  if (!is_missing)
    verdict.evidence.emplace_back("counts also differ for a moment in a healthy job; ask again to see that they stay");
  return verdict;
}

std::optional<Verdict> from_stacks(const JobModel& model) {
  std::vector<const DumpedStacks*> dumps;
  std::map<std::string, std::size_t> latest;
  for (const auto& dump : model.logs->stacks) {
    const auto& threads = dump.process.threads;
    // A c10 error comes with frames of its own, which are no dump of a waiting process.
    if (threads.empty() || (!threads[0].native.empty() && contains(threads[0].native[0].function, "c10::"))) continue;
    const auto [entry, is_new] = latest.try_emplace(
        strf("{} {}", dump.source.key(), dump.source.key().empty() ? dumps.size() : 0), dumps.size());
    is_new ? dumps.push_back(&dump) : static_cast<void>(dumps[entry->second] = &dump);
  }
  if (dumps.empty() || model.logs->files[dumps.back()->place.file].end.steps > dumps.back()->place.steps + 2)
    return std::nullopt;
  // Processes stand for ranks here, since a dump need not say its rank.
  RankSet free;
  std::map<std::string, RankSet> calls;
  std::map<std::string, RankSet> places;
  for (int index = 0; index < std::ssize(dumps); ++index) {
    const auto polled = state_of_rank({.processes = {dumps[index]->process}});
    if (polled.wait == Wait::none) free.insert(index);
    if (polled.wait == Wait::collective && !polled.call.empty()) calls[polled.call].insert(index);
    places[std::to_string(place_of(polled.own_frames))].insert(index);
  }
  const bool disagree = free.empty() && calls.size() > 1;
  const auto odd = disagree                                           ? odd_ones(calls)
                   : !free.empty() && 2 * free.size() <= dumps.size() ? free
                                                                      : odd_ones(places);
  const auto& shown = *dumps[odd.empty() ? 0 : *odd.begin()];
  Verdict verdict{.cause = disagree ? Cause::collective_mismatch : Cause::hang,
                  .confidence = odd == free && !odd.empty() ? Confidence::likely : Confidence::possible,
                  .evidence = {"a dump is one moment: it does not show for how long nothing has moved"},
                  .snapshot = model.snapshot(1) != nullptr ? 1 : 0};
  for (const int index : odd) {
    if (dumps[index]->source.rank) verdict.ranks.insert(*dumps[index]->source.rank);
  }
  const auto who = shown.source.rank       ? model.name_ranks_and_hosts({*shown.source.rank})
                   : shown.source.pid != 0 ? strf("process {}", shown.source.pid)
                                           : "a process";
  const RankStacks stacks{.processes = {shown.process}};
  verdict.set_stack(chain_to_blocking_thread(stacks).back().frames, who);
  const auto call = state_of_rank(stacks).call;
  // The call that waits, or else the first frame that is more than a lock or a queue.
  const auto telling = std::find_if(verdict.stack.begin(), verdict.stack.end(), [&](const Frame& frame) {
    return !call.empty() ? frame.function == call
                         : is_own_code(frame) ||
                               (frame.module.empty() &&
                                !is_one_of(base_name(frame.file),
                                           {"threading.py", "queue.py", "queues.py", "selectors.py", "connection.py"}));
  });
  if (telling != verdict.stack.end() && shown.lines.contains(place_of({*telling})))
    verdict.log_line = shown.lines.at(place_of({*telling}));
  const auto where = verdict.location        ? describe(*verdict.location)
                     : !call.empty()         ? call
                     : verdict.stack.empty() ? "an unknown place"
                                             : describe(verdict.stack.front());
  verdict.summary = odd.empty()
                        ? strf("{} is in {}{}", who, where,
                               dumps.size() == 1 ? "" : strf(", and none of the {} processes stands out", dumps.size()))
                        : strf("{} is in {}, while {} elsewhere", who, where,
                               dumps.size() - odd.size() == 1 ? "the other waits"
                                                              : strf("{} others wait", dumps.size() - odd.size()));
  verdict.advice = disagree      ? kSameCalls
                   : odd.empty() ? "Take the stacks of every rank on every node: `rankwatch attach` does. The one that "
                                   "differs holds up the rest."
                                 : "Find out why it does not get past that line.";
  return verdict;
}

}  // namespace

std::optional<Verdict> explain_stillness(const JobModel& model) {
  std::optional<Verdict> vague;
  for (const auto source : {from_recorders, from_stalls, from_stacks, from_ras}) {
    auto verdict = source(model);
    if (verdict && !verdict->ranks.empty()) return verdict;
    if (!vague) vague = std::move(verdict);
  }
  const auto& inits = model.logs->unfinished_inits;
  if (vague || inits.empty() ||
      std::any_of(model.logs->files.begin(), model.logs->files.end(),
                  [](const LogFile& file) { return file.end.steps > 0; }))
    return vague;
  return Verdict{.cause = Cause::rendezvous,
                 .confidence = Confidence::possible,
                 .summary = strf("NCCL began to set up a communicator and never finished, in {} of the log's processes",
                                 inits.size()),
                 .log_line = inits.begin()->second,
                 .advice =
                     "A rank has not joined, or the nodes cannot reach each other. Collect every rank's log, and check "
                     "NCCL_SOCKET_IFNAME."};
}

Verdict explain_timeouts(const JobModel& model, Verdict fallback) {
  if (auto verdict = differing_calls(model)) return *verdict;
  if (auto verdict = explain_stillness(model); verdict && !verdict->ranks.empty()) return *verdict;
  if (auto verdict = differing_tracebacks(model)) return *verdict;
  const auto& logs = *model.logs;
  RankSet waiters;
  for (const auto& event : logs.sightings) {
    if (event.source.rank && (event.part() == MessageRole::timed_out || event.part() == MessageRole::peer_gone))
      waiters.insert(*event.source.rank);
  }
  if (const auto awaited = awaited_by_all(logs); !awaited.empty() && !waiters.contains(*awaited.begin())) {
    fallback.ranks = awaited;
    fallback.summary = strf("the others gave up waiting for {} to join", model.name_ranks_and_hosts(awaited));
    fallback.advice = kGetStack;
    return fallback;
  }
  std::int64_t furthest = 0;
  for (const auto& [rank, counts] : logs.watchdog_counts) furthest = std::max(furthest, counts.first);
  for (const auto& [rank, counts] : logs.watchdog_counts) {
    if (counts.first == counts.second && counts.first < furthest) fallback.ranks.insert(rank);
  }
  const bool is_counted = !fallback.ranks.empty();
  // The first time-out ends the job, so silence is telling only in a few ranks out of many.
  const auto silent = all_but(model, waiters);
  if (!is_counted && waiters.size() >= 2 && std::ssize(silent) <= std::max(1, model.world_size() / 8))
    fallback.ranks = silent;
  if (fallback.ranks.empty() || fallback.cause == Cause::network) return fallback.ranks.clear(), fallback;
  for (const Rank rank : fallback.ranks) waiters.erase(rank);
  fallback.confidence = is_counted ? Confidence::likely : Confidence::possible;
  fallback.summary = strf("{} gave up waiting for {}", name_ranks(waiters), model.name_ranks_and_hosts(fallback.ranks));
  fallback.evidence = {is_counted ? "by its watchdog's count it had not begun that collective"
                                  : "it alone reported no time-out, so it was not waiting"};
  fallback.advice = kGetStack;
  return fallback;
}

}  // namespace rankwatch
