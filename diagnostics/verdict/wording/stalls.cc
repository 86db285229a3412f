// Jobs that were seen to stand still.
#include <algorithm>

#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/rules/hang/waiting.h"
#include "diagnostics/verdict/wording/wording.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostDescribed = 4;

// "all_reduce", "recv and barrier"
std::string name_calls(const Situation& situation) {
  std::set<std::string> calls;
  for (const auto& [rank, waiter] : situation.graph->waiters) {
    const auto& state = situation.stall->state_of(rank);
    // A rank that waits for its GPU is better described by the call that the GPU is in.
    const bool is_own_name_better =
        !state.call.empty() &&
        (is_library_wait(state.wait) || (!situation.nccl->pending(rank) && !situation.nccl->running(rank)));
    calls.insert(is_own_name_better ? state.call : name_call({waiter.call.name}));
  }
  return calls.size() <= 2 ? join({calls.begin(), calls.end()}, " and ") : "communication calls";
}

// "blocked in load (train.py:41)"
std::string describe_state(const Stall& stall, Rank rank, const Frames& frames) {
  const auto& state = stall.state_of(rank);
  std::string text{state.stopped ? "stopped by a signal" : name_of(stall.activity)};
  if (state.stopped && stall.activity == Activity::computing) text = "computing beside a stopped process";
  if (stall.activity == Activity::working)
    text = strf("moving {:.0f} KiB/s{}", stall.rates.io / 1024,
                state.written_file.empty() ? "" : strf(" ({})", printable(state.written_file)));
  if (stall.in_own_kernel.contains(rank) && stall.activity == Activity::computing)
    return strf("held{} by a kernel on its GPU that is not NCCL's", in_own_code(frames));
  return text + in_own_code(frames);
}

std::string describe_states(const Subject& subject, const RankSet& ranks) {
  const auto& stall = *subject.situation.stall;
  if (by_function(stall, ranks).size() > 1) return strf("{} in different places", name_of(stall.activity));
  return describe_state(stall, *ranks.begin(), subject.finding.stack.frames);
}

// "0-1 → all_reduce #46 → 2 → recv → 3"
std::string chain_of(const std::vector<WaitGraph::Link>& links) {
  std::string text;
  for (std::size_t index = 0; index < std::min(links.size(), kMostLinks); ++index) {
    const auto& link = links[index];
    if (index == 0 || links[index - 1].to != link.from) text += (index == 0 ? "" : "; ") + format_ranks(link.from);
    text += strf(" → {} → {}", name_call(link.call), link.to.empty() ? "?" : format_ranks(link.to));
  }
  return links.size() > kMostLinks ? text + "; ..." : text;
}

struct BlockerWords {
  std::string chain;  // " → its loader worker 4711 → read of /data/x"
  std::string advice;
};

BlockerWords word_system_call(const SystemCall& call, bool in_kernel) {
  const auto path = printable(call.path);
  if (const auto& holder = call.holder) {
    const auto who = strf("process {} ({}){}", holder->pid, shortened(printable(holder->command), 80),
                          holder->rank ? " of " + name_ranks({*holder->rank}) : "");
    return {strf("the lock on {}, held by {}", path, who), advice("release-lock", who)};
  }
  if (!call.address.empty())
    return {strf("{} on its connection to {}", call.name, call.address), advice("check-service", call.address)};
  if (!path.empty())
    return {strf("{} of {}", call.name, path), in_kernel ? advice("check-file-system") : advice("check-file", path)};
  if (call.name == "sleep")
    return {call.timeout >= 1s ? "a sleep of " + format_duration(*call.timeout) : "a sleep", advice("check-sleep")};
  if (call.name == "futex") return {"a lock, queue or event", advice("find-lock-holder")};
  if (is_one_of(call.name, {"read", "write", "recv", "send"}))
    return {call.name + " on a pipe or socket", advice("check-pipe")};
  return {call.name, ""};
}

BlockerWords word_blocker(const Situation& situation, Rank rank) {
  using Kind = Blocker::Helper::Kind;
  const auto blocker = blocker_of(situation.snapshot, rank, situation.stall->state_of(rank));
  auto words = blocker.call ? word_system_call(*blocker.call, blocker.in_kernel) : BlockerWords{};
  std::string helpers;
  for (const auto& helper : blocker.helpers) {
    helpers += helper.kind == Kind::child
                   ? strf(" → its child {} ({})", helper.id, shortened(printable(helper.command), 80))
                   : strf(" → its {} {}", helper.kind == Kind::thread ? "thread" : "loader worker", helper.id);
  }
  words.chain = helpers + (words.chain.empty() ? "" : " → " + words.chain);
  return words;
}

std::string advice_for(const Situation& situation, Rank rank, const BlockerWords& blocker) {
  const auto& stall = *situation.stall;
  const auto& layout = situation.model.layout;
  if (stall.state_of(rank).stopped)
    return advice("resume-process", layout.pids.contains(rank) ? layout.pids.at(rank) : Pid{},
                  layout.host_of(layout.node_of(rank)));
  if (stall.in_own_kernel.contains(rank) && stall.activity == Activity::computing)
    return advice("find-endless-kernel", stall.is_overdue() ? "--busy-timeout" : "the job's own time-out");
  const auto& own = stall.state_of(rank).own_frames;
  const bool can_be_expected =
      !own.empty() && !own.front().function.starts_with('<') && !is_one_of(own.front().function, {"main", "MAIN__"});
  const auto excuse = can_be_expected ? " " + advice("expect-wait", shell_quoted(own.front().function)) : "";
  if (stall.activity >= Activity::computing)
    return stall.is_overdue() ? advice("find-endless-loop") + excuse : advice("shorten-work");
  const auto unanswered = stall.state_of(rank).has_request ? advice("find-stuck-request") + " " : "";
  const auto& policy = situation.model.policy();
  const bool has_busy_limit = stall.limit >= policy.busy_timeout && policy.busy_timeout > policy.hang_timeout;
  const auto raise = stall.timed_out
                         ? advice("raise-own-timeout")
                         : advice("raise-timeout", has_busy_limit ? "--busy-timeout" : "--hang-timeout") + excuse;
  return std::string{trim(unanswered + blocker.advice + " " + raise)};
}

// The chain to the ranks that hold the job up and on to what blocks them, the advice, and a line for each other place.
Wording word_stuck_ranks(const Situation& situation, const RankSet& stuck) {
  const auto& stall = *situation.stall;
  const Rank first = *stuck.begin();
  const auto links = situation.graph->links_to(stuck);
  const auto blocker = word_blocker(situation, first);
  Wording wording{.chain = chain_of(links), .advice = advice_for(situation, first, blocker)};
  if (stall.activity == Activity::blocked && !blocker.chain.empty()) {
    const auto alike = by_lines(stall, stuck).size() == 1 ? stuck : RankSet{first};
    const bool goes_on = !links.empty() && links.size() <= kMostLinks && links.back().to == alike;
    wording.chain += (goes_on ? "" : (links.empty() ? "" : "; ") + format_ranks(alike)) + blocker.chain;
  }
  const auto places = by_function(stall, stuck);
  for (const auto& [function, ranks] : places) {
    if (places.size() == 1 || wording.evidence.size() == kMostDescribed) break;
    const Rank rank = *ranks.begin();
    const auto frames = stack_of(situation.snapshot, rank, stall.state_of(rank)).frames;
    wording.evidence.push_back(
        strf("{}: {}{}", name_ranks(ranks), describe_state(stall, rank, frames), word_blocker(situation, rank).chain));
  }
  return wording;
}

void add_stillness(Wording& wording, const Situation& situation, const RankSet& culprits) {
  const auto& stall = *situation.stall;
  wording.evidence.push_back(
      strf("nothing has passed between the ranks since {}", name_moment(situation.model, stall.since)));
  // A stall that is known only from a snapshot has no rates.
  if (stall.activity != Activity::stopped && !culprits.empty() && stall.lasted > 0ms &&
      !stall.in_own_kernel.contains(*culprits.begin())) {
    wording.evidence.push_back(strf("{} used {:.0f}% of a core and moved {:.0f} KiB/s, children included",
                                    name_ranks(culprits), 100 * stall.rates.cpu, stall.rates.io / 1024));
  }
}

// The shortest time-out of the calls that ranks wait in, by their flight recorders.
std::optional<Millis> own_timeout(const Situation& situation) {
  std::optional<Millis> shortest;
  for (const Rank rank : situation.stall->waiters) {
    const auto* call = situation.collectives->first_unfinished(rank);
    if (call != nullptr && call->timeout > 0ms && (!shortest || call->timeout < shortest)) shortest = call->timeout;
  }
  return shortest;
}

// For waiters that hold the job up by waiting for the wrong thing.
Wording word_strays(const Subject& subject, const std::string& how) {
  const auto& situation = subject.situation;
  const auto& finding = subject.finding;
  const auto shown = finding.ranks.size() == 1 ? "" : strf(" rank {}", *finding.stack.rank);
  return {.summary = strf("{}; {} {}{}", describe_waiting(situation), subject.who(), how,
                          subject.where().empty() ? "" : "," + shown + subject.where()),
          .chain = chain_of(situation.graph->links_to({})),
          .evidence = {strf("all ranks wait, and nothing has passed between them since {}",
                            name_moment(situation.model, situation.stall->since))},
          .advice = advice("match-sends-and-receives")};
}

}  // namespace

std::string how_long(const Situation& situation) {
  const auto& stall = *situation.stall;
  const auto passed = stall.is_overdue() ? stall.limit : situation.model.policy().hang_timeout;
  return stall.lasted >= passed ? " over " + format_duration(passed) : "";
}

std::string describe_waiting(const Situation& situation) {
  const auto count = situation.stall->waiters.size();
  return strf("{} {} waited{} in {}", counted(count, "rank"), count == 1 ? "has" : "have", how_long(situation),
              name_calls(situation));
}

Wording word(const Subject& subject, const details::AwaitedRanks& values) {
  const auto& situation = subject.situation;
  const auto& suspects = situation.stall->suspects;
  auto wording = word_stuck_ranks(situation, suspects);
  wording.summary =
      strf("{} for {}, which {}{} {}", describe_waiting(situation), name_ranks_and_hosts(subject.layout(), suspects),
           values.never_joined ? "never joined and " : "", suspects.size() == 1 ? "is" : "are",
           describe_states(subject, suspects));
  add_stillness(wording, situation, suspects);
  return wording;
}

Wording word(const Subject& subject, const details::AllStuck& values) {
  const auto& situation = subject.situation;
  auto wording = word_stuck_ranks(situation, values.shown);
  wording.summary = strf("{} {} been {}{}", name_ranks_and_hosts(subject.layout(), values.shown),
                         values.shown.size() == 1 ? "has" : "have", describe_states(subject, values.shown),
                         how_long(situation).empty() ? "" : " for" + how_long(situation));
  wording.evidence.push_back(
      strf("no rank has {}moved data or left its line in that time, and none is in a communication call",
           situation.stall->activity == Activity::computing ? "" : "computed, "));
  if (const auto left = situation.clean_exits(); !left.empty()) {
    wording.evidence.push_back(strf("{} had exited with status 0 by then", name_ranks(left)));
  }
  return wording;
}

Wording word(const Subject& subject, const details::Deadlock& values) {
  auto wording = word_strays(
      subject, subject.finding.ranks.size() == 1 ? "waits for ranks that wait for it" : "wait for each other");
  if (values.is_of_groups && !subject.finding.ranks.empty()) {
    wording.summary =
        strf("{}; {} called the groups in another order than the rest{}", describe_waiting(subject.situation),
             subject.who(), subject.where().empty() ? "" : "," + subject.where());
    wording.advice = advice("call-groups-in-same-order");
  }
  if (!values.other_ends.empty()) {
    wording.evidence.push_back(
        strf("a receive too many looks the same as a send too few, so {} may be at fault instead",
             name_ranks(values.other_ends)));
  }
  return with_mpi_reason(subject, wording);
}

Wording word(const Subject& subject, const details::WaitApart& /*values*/) {
  const auto* how = subject.finding.ranks.size() == 1 ? "waits apart from the rest" : "wait apart from the rest";
  return with_mpi_reason(subject, word_strays(subject, how));
}

Wording word(const Subject& subject, const details::EndlessCall& values) {
  if (values.has_begun) {
    return {.summary = strf("the GPUs of all {} ranks have been in NCCL{}, rank {}'s in {}, and no call has ended",
                            subject.situation.stall->waiters.size(),
                            how_long(subject.situation).empty() ? "" : " for" + how_long(subject.situation),
                            *subject.situation.stall->waiters.begin(), name_call(values.call)),
            .evidence = {"no GPU is in a kernel of the job's own, and operations, sizes and types agree"},
            .advice = advice("find-dead-link")};
  }
  return {.summary =
              strf("all {} ranks have launched the same calls, up to {}, and have waited{} for their GPUs to end them",
                   subject.situation.stall->waiters.size(), name_call(values.call), how_long(subject.situation)),
          .evidence = {"no rank is behind, and operations, sizes and types agree"},
          .advice = advice("find-kernel-or-link")};
}

Wording word(const Subject& subject, const details::AllWaiting& /*values*/) {
  Wording wording{
      .summary = describe_waiting(subject.situation) + ", and the evidence singles out none of them",
      .advice = subject.finding.cause == Cause::rendezvous ? advice("check-master-address") : advice("compare-calls")};
  add_stillness(wording, subject.situation, {});
  return with_mpi_reason(subject, wording);
}

Wording word(const Subject& subject, const details::Standstill& /*values*/) {
  const auto& situation = subject.situation;
  const auto& stall = *situation.stall;
  const auto& run = subject.model().run;
  const bool is_past = run.is_over() && !subject.model().manifest.is_attached();
  const bool is_one = stall.suspects.size() == 1;
  const auto* are = is_past ? (is_one ? "was" : "were") : (is_one ? "is" : "are");

  auto wording = stall.suspects.empty() ? Wording{} : word_stuck_ranks(situation, stall.suspects);
  std::string waits;
  if (!stall.waiters.empty()) {
    const auto* verb = is_past ? "waited" : (stall.waiters.size() == 1 ? "waits" : "wait");
    waits = strf("{} {} in {}", counted(stall.waiters.size(), "rank"), verb, name_calls(situation));
  }
  if (!stall.suspects.empty()) {
    const auto who = name_ranks_and_hosts(subject.layout(), stall.suspects);
    waits += strf("{} {} {}", stall.waiters.empty() ? who : strf(" for {}, which", who), are,
                  describe_states(subject, stall.suspects));
  }
  const auto lasted = format_duration(stall.lasted);
  if (!is_past) {
    const bool starts = !stall.waiters.empty() && stall.state_of(*stall.waiters.begin()).wait == Wait::rendezvous;
    const auto outlook = stall.activity == Activity::working
                             ? starts ? "The job is still starting" : "That is work, not a hang"
                             : "That counts as a hang after " + format_duration(stall.limit);
    wording.summary = strf("the job has stood still for {}: {}. {}", lasted, waits, outlook);
    if (const auto own = own_timeout(situation); own && (*own < stall.limit || stall.activity == Activity::working))
      wording.summary += strf("; the job's own time-out ends it after {}", format_duration(*own));
    wording.advice.clear();
  } else if (subject.is_verdict() && run.stopping) {
    wording.summary = strf("{} after it had stood still for {}: {}; no rank had failed",
                           describe_stop(run.stopping->event), lasted, waits);
    wording.advice = stall.activity <= Activity::blocked ? advice("check-standstill-first") : "";
  } else {
    wording.summary = strf("the job had stood still for {}: {}", lasted, waits);
  }
  // Before any death the other ranks wait for a moment, which is not worth a line.
  wording.is_worth_a_line = !subject.verdict.is_observed_exit || subject.verdict.cause == Cause::killed;
  return wording;
}

Wording word(const Subject& subject, const details::ErrorBeforeHang& values) {
  const auto& event = *values.event;
  const auto rank = name_ranks({*event.source.rank});
  return {.summary = strf("before that, {} {} {}{}", event.in_thread ? "a thread or child of " + rank : rank,
                          event.in_thread ? "raised" : "caught", shortened(event.text, 200), in_own_code(event.frames)),
          .advice = advice("fix-error-of-thread"),
          .improves_advice = event.in_thread && subject.verdict.cause == Cause::hang};
}

Wording word(const Subject& subject, const details::UnreadStacks& values) {
  return {.summary = strf("the stacks of {} could not be read{}", name_ranks(subject.finding.witnesses),
                          values.reason.empty() ? "" : ": " + values.reason)};
}

Wording word(const Subject& subject, const details::MissingRanks& values) {
  const bool is_attached = subject.model().manifest.is_attached();
  const auto missing =
      (is_attached ? "not running on these hosts: " : "not seen by rankwatch: ") + name_ranks(values.ranks);
  if (subject.finding.cause == Cause::none) return {.summary = missing};
  return {.summary = strf("all the ranks that were found wait, and {} {} not among them", name_ranks(values.ranks),
                          values.ranks.size() == 1 ? "is" : "are"),
          .evidence = {missing},
          .advice = is_attached ? advice("name-all-hosts") : advice("watch-all-nodes")};
}

Wording word(const Subject& subject, const details::StillWithoutStacks& /*values*/) {
  const auto& run = subject.model().run;
  return {.summary = strf("no traffic passed between the ranks in {}, and without their stacks nothing says why",
                          format_duration(run.now - launch_time(run))),
          .advice = advice("attach-as-root")};
}

}  // namespace rankwatch
