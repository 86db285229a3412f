#include "diagnostics/rules/hang.h"

#include <algorithm>

#include "common/base/strf.h"
#include "diagnostics/model/blocker.h"
#include "diagnostics/model/exits.h"
#include "diagnostics/model/nccl_ledger.h"
#include "diagnostics/model/stacks/frames.h"
#include "diagnostics/model/stacks/threads.h"
#include "diagnostics/model/wait_graph.h"
#include "diagnostics/rules/disagreement.h"
#include "diagnostics/rules/network.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostDescribed = 4;

class HangJudge {
 public:
  HangJudge(const JobModel& model, const Stall& stall)
      : model_{model}, stall_{stall}, graph_{model, stall.waiters, stall.snapshot}, nccl_{model, stall.snapshot} {}

  Verdict verdict() {
    // After a mismatch, who is behind says nothing.
    auto found = stall_.waiters.empty()                                 ? all_stuck()
                 : stall_.suspects.empty() || !nccl_.mismatch().empty() ? all_waiting()
                                                                        : awaited(stall_.suspects);
    if (found.cause == Cause::hang && !found.ranks.empty()) add_uncaught_error(found);
    if (stall_.snapshot != nullptr) found.snapshot = stall_.snapshot->asked.snapshot;
    if (!stall_.unread.empty()) {
      found.confidence = Confidence::possible;
      found.evidence.push_back(strf("the stacks of {} could not be read", name_ranks(stall_.unread)));
    }
    return found;
  }

 private:
  [[nodiscard]] const RankState& state_of_rank(Rank rank) const { return model_.timelines.of(rank).last_state(); }

  // A rank may hang because of an error: one that ended a thread which it needs, or its own work but not its process.
  void add_uncaught_error(Verdict& verdict) const {
    const Rank rank = *verdict.ranks.begin();
    if (stall_.snapshot == nullptr || !stall_.snapshot->ranks.contains(rank)) return;
    const auto& stacks = stall_.snapshot->ranks.at(rank);
    const auto chain = chain_to_blocking_thread(stall_.snapshot->processes_of(rank));
    const bool has_left_script = std::none_of(chain.begin(), chain.end(), [](const ThreadView& view) {
      return view.thread->tid == view.process->pid && !own_frames(view.thread->python).empty();
    });
    if (auto error = has_left_script ? last_uncaught_error(model_, stacks, false) : std::nullopt) {
      error->summary = strf("{} {}", model_.name_ranks_and_hosts(error->ranks), error->summary);
      error->evidence.push_back("it then failed to exit: " + verdict.summary);
      verdict = *error;
    } else if (const auto in_thread = last_uncaught_error(model_, stacks, true)) {
      verdict.log_line = in_thread->log_line;
      verdict.evidence.insert(verdict.evidence.begin(),
                              strf("before that, a thread or child of rank {} {}", rank, in_thread->summary));
      verdict.advice =
          "It probably waits for the thread or child that died. Fix that error, and let such errors end the rank.";
    }
  }

  [[nodiscard]] std::string how_long() const {
    const auto passed = stall_.is_overdue() ? stall_.limit : model_.manifest.policy.hang_timeout;
    return stall_.lasted >= passed ? " over " + format_duration(passed) : "";
  }

  [[nodiscard]] RankSet waiters_in(Wait wait) const {
    RankSet ranks = stall_.waiters;
    std::erase_if(ranks, [&](Rank rank) { return state_of_rank(rank).wait != wait; });
    return ranks;
  }

  [[nodiscard]] std::map<std::string, RankSet> by_place(const RankSet& ranks, bool with_lines) const {
    std::map<std::string, RankSet> groups;
    for (const Rank rank : ranks) {
      const auto own = state_of_rank(rank).own_frames;
      groups[own.empty() ? "" : with_lines ? std::to_string(place_of(own)) : own.front().function].insert(rank);
    }
    return groups;
  }

  // "3 ranks have waited over 2m in all_reduce"
  [[nodiscard]] std::string waiting(const RankSet& waiters) const {
    std::set<std::string> calls;
    for (const Rank rank : waiters) {
      const auto& call = state_of_rank(rank).call;
      calls.insert(call.empty() || (!is_library_wait(state_of_rank(rank).wait) && nccl_.pending(rank))
                       ? graph_.waiters.at(rank).call.substr(0, graph_.waiters.at(rank).call.find(" #"))
                       : call);
    }
    return strf("{} {} waited{} in {}", counted(waiters.size(), "rank"), waiters.size() == 1 ? "has" : "have",
                how_long(), calls.size() <= 2 ? join({calls.begin(), calls.end()}, " and ") : "communication calls");
  }

  [[nodiscard]] std::string state_of(const Verdict& verdict, Rank rank) const {
    const auto polled = state_of_rank(rank);
    std::string state{name_of(stall_.activity)};
    if (polled.stopped) state = "stopped by a signal";
    if (stall_.activity == Activity::working) {
      state = strf("moving {:.0f} KiB/s{}", stall_.rates.io / 1024,
                   polled.written_file.empty() ? "" : strf(" ({})", printable(polled.written_file)));
    }
    return verdict.location ? strf("{} in {}", state, describe(*verdict.location)) : state;
  }

  void cite_stillness(Verdict& verdict) const {
    verdict.evidence.push_back(
        strf("nothing has passed between the ranks since {} into the run", format_duration(stall_.since)));
    if (stall_.activity == Activity::stopped || verdict.ranks.empty()) return;
    verdict.evidence.push_back(strf("{} used {:.0f}% of a core and moved {:.0f} KiB/s, children included",
                                    name_ranks(verdict.ranks), 100 * stall_.rates.cpu, stall_.rates.io / 1024));
  }

  // Sets the stack, the end of the chain and the advice.
  void explain(Verdict& verdict, const RankSet& stuck) const {
    const Rank first = *stuck.begin();
    show_rank(verdict, model_, stall_.snapshot, first);
    const auto blocker = blocker_of(model_, stall_.snapshot, first);
    if (stall_.activity == Activity::blocked && !blocker.chain.empty()) {
      const auto alike = format_ranks(by_place(stuck, true).size() == 1 ? stuck : RankSet{first});
      if (!verdict.chain.ends_with("→ " + alike)) verdict.chain += (verdict.chain.empty() ? "" : "; ") + alike;
      verdict.chain += blocker.chain;
    }
    if (state_of_rank(first).stopped) {
      verdict.advice = strf(
          "Resume it with `kill -CONT {}` on {}, and find out what stopped it: a debugger, a terminal or a script.",
          model_.pids.contains(first) ? model_.pids.at(first) : 0, model_.host_of(model_.node_of(first)));
    } else if (stall_.activity == Activity::computing) {
      verdict.advice =
          "Look for a loop there that cannot end. If that work really takes so long, raise --busy-timeout.";
    } else {
      verdict.advice = std::string{trim(blocker.advice + " If so long a wait is normal, raise --hang-timeout.")};
    }
    const auto places = by_place(stuck, false);
    for (const auto& [place, ranks] : places) {
      if (places.size() == 1 || verdict.evidence.size() >= kMostDescribed) break;
      Verdict other;
      show_rank(other, model_, stall_.snapshot, *ranks.begin());
      verdict.evidence.push_back(strf("{}: {}{}", name_ranks(ranks), state_of(other, *ranks.begin()),
                                      blocker_of(model_, stall_.snapshot, *ranks.begin()).chain));
    }
  }

  [[nodiscard]] Verdict awaited(const RankSet& suspects) const {
    const bool never_joined = std::all_of(stall_.waiters.begin(), stall_.waiters.end(), [&](Rank rank) {
      return starts_with_any(state_of_rank(rank).call, {"init", "MPI_Init"});
    });
    Verdict verdict{.cause = never_joined ? Cause::rendezvous : Cause::hang,
                    .ranks = suspects,
                    .confidence = stall_.surely_waiting ? Confidence::likely : Confidence::possible,
                    .chain = graph_.chain_to(suspects)};
    if (stall_.activity == Activity::stopped) verdict.confidence = Confidence::certain;
    explain(verdict, suspects);
    const auto state = by_place(suspects, false).size() == 1 ? state_of(verdict, *suspects.begin())
                                                             : strf("{} in different places", name_of(stall_.activity));
    verdict.summary = strf("{} for {}, which {}{} {}", waiting(stall_.waiters), model_.name_ranks_and_hosts(suspects),
                           never_joined ? "never joined and " : "", suspects.size() == 1 ? "is" : "are", state);
    cite_stillness(verdict);
    return verdict;
  }

  [[nodiscard]] Verdict all_stuck() const {
    const auto places = by_place(stall_.suspects, false);
    // Where others have finished, those that are left stand out.
    const bool stand_out = std::ssize(stall_.suspects) < model_.world_size() || model_.world_size() == 1;
    Verdict verdict{.cause = Cause::hang, .ranks = stand_out ? stall_.suspects : RankSet{}};
    if (!stand_out && minority_of(places).size() < stall_.suspects.size()) verdict.ranks = minority_of(places);
    if (places.size() > 1) verdict.confidence = Confidence::possible;
    const auto& shown = verdict.ranks.empty() ? stall_.suspects : verdict.ranks;
    explain(verdict, shown);
    verdict.summary = strf("{} {} been {}{}", model_.name_ranks_and_hosts(shown), shown.size() == 1 ? "has" : "have",
                           by_place(shown, false).size() == 1 ? state_of(verdict, *shown.begin()) : "blocked",
                           how_long().empty() ? "" : " for" + how_long());
    verdict.evidence.emplace_back(
        "no rank has computed, moved data or left its line in that time, and none is in a communication call");
    return verdict;
  }

  // For waiters that hold the job up by waiting for the wrong thing.
  [[nodiscard]] Verdict blame_waiters(const RankSet& ranks, Confidence confidence, const std::string& how) const {
    Verdict verdict{.cause = Cause::hang, .ranks = ranks, .confidence = confidence, .chain = graph_.chain_to({})};
    // A plain receive is likelier to be the stray than an exchange, which has done its own part.
    const auto receiver =
        std::find_if(ranks.begin(), ranks.end(), [&](Rank rank) { return state_of_rank(rank).call == "MPI_Recv"; });
    const Rank shown = receiver != ranks.end() ? *receiver : *ranks.begin();
    show_rank(verdict, model_, stall_.snapshot, shown);
    verdict.summary = strf("{}; {} {}{}", waiting(stall_.waiters), model_.name_ranks_and_hosts(ranks), how,
                           verdict.location ? strf(", {}in {}", ranks.size() == 1 ? "" : strf("rank {} ", shown),
                                                   describe(*verdict.location))
                                            : "");
    verdict.advice =
        "Every receive needs its send, and every rank must reach its calls in an order that the others can meet. "
        "Compare the lines in the tree.";
    verdict.evidence.push_back(strf("all ranks wait, and nothing has passed between them since {} into the run",
                                    format_duration(stall_.since)));
    return verdict;
  }

  [[nodiscard]] Verdict deadlock(RankSet cycle) const {
    // Ranks that wait together in a collective are where they should be; the one that strayed from them is not.
    std::map<std::string, RankSet> calls;
    for (const Rank rank : stall_.waiters) calls[graph_.waiters.at(rank).call].insert(rank);
    auto strays = cycle;
    const auto minority = minority_of(calls);
    std::erase_if(strays,
                  [&](Rank rank) { return !minority.contains(rank) && state_of_rank(rank).wait == Wait::collective; });
    const auto odd_places = minority_of(by_place(stall_.waiters, true));
    if (calls.size() == 1 && odd_places.size() == 1 && cycle.contains(*odd_places.begin())) strays = odd_places;
    if (!strays.empty()) cycle = strays;

    auto verdict = blame_waiters(cycle, Confidence::likely,
                                 cycle.size() == 1 ? "waits for ranks that wait for it" : "wait for each other");
    // A receive too many looks the same as a send too few, so the rank at the other end is as likely to be at fault.
    for (const Rank rank : cycle) {
      const auto& awaited = *graph_.waiters.at(rank).awaited;
      if (state_of_rank(rank).wait == Wait::collective || awaited.size() != 1 ||
          !verdict.ranks.insert(*awaited.begin()).second)
        continue;
      verdict.evidence.push_back(
          strf("either rank {} should not wait there, or {} has left out its part", rank, name_ranks(awaited)));
    }
    if (std::ssize(cycle) == model_.world_size() && by_place(cycle, true).size() == 1) verdict.ranks.clear();
    if (waiters_in(Wait::collective) == stall_.waiters) verdict.cause = Cause::collective_mismatch;
    return verdict;
  }

  [[nodiscard]] Verdict never_ends(const std::string& call) const {
    Verdict verdict{
        .cause = Cause::hang,
        .summary =
            strf("all {} ranks have launched the same calls, up to {}, and have waited{} for their GPUs to end them",
                 stall_.waiters.size(), call, how_long()),
        .evidence = {"no rank is behind, and operations, sizes and types agree"},
        .advice =
            "Look to the GPUs and links rather than the code: run `rankwatch check` on these nodes, and read "
            "their kernel logs. If one kernel really takes so long, raise --hang-timeout."};
    show_rank(verdict, model_, stall_.snapshot, *stall_.waiters.begin());
    return verdict;
  }

  [[nodiscard]] Verdict all_waiting() const {
    if (auto verdict = broken_link(model_, stall_.snapshot)) return *verdict;
    if (auto verdict = recorded_mismatch(model_, stall_.snapshot)) return *verdict;
    if (const auto left = graph_.awaited_among(leavers_in(model_)); !left.empty())
      return early_exit_of(model_, left, waiting(stall_.waiters));
    if (const auto cycle = graph_.cycle(); !cycle.empty()) return deadlock(cycle);
    if (auto verdict = visible_mismatch(model_, stall_.snapshot, stall_.waiters)) return *verdict;

    if (const auto call = nccl_.common_call(stall_.waiters); call && waiters_in(Wait::device) == stall_.waiters)
      return never_ends(*call);
    auto odd = minority_of(by_place(stall_.waiters, true));
    if (const auto pairwise = waiters_in(Wait::point_to_point); !pairwise.empty() && pairwise != stall_.waiters)
      odd = pairwise;
    if (!odd.empty() && odd != stall_.waiters)
      return blame_waiters(odd, Confidence::possible,
                           odd.size() == 1 ? "waits apart from the rest" : "wait apart from the rest");

    const bool joining = waiters_in(Wait::rendezvous) == stall_.waiters;
    Verdict verdict{.cause = joining ? Cause::rendezvous : Cause::hang, .confidence = Confidence::possible};
    show_rank(verdict, model_, stall_.snapshot, *stall_.waiters.begin());
    verdict.summary = waiting(stall_.waiters) + ", and the evidence singles out none of them";
    verdict.advice = joining ? "Check that the job uses the MASTER_ADDR, MASTER_PORT and WORLD_SIZE that it is given, "
                               "and that no node's name resolves to loopback."
                             : "Check that they pass equal sizes and types, and check the network between them. If one "
                               "transfer really takes so long, raise the time-out.";
    cite_stillness(verdict);
    return verdict;
  }

  const JobModel& model_;
  const Stall& stall_;
  WaitGraph graph_;
  NcclLedger nccl_;
};

}  // namespace

Verdict hang_verdict(const JobModel& model, const Stall& stall) { return HangJudge{model, stall}.verdict(); }

std::string describe_pause(const JobModel& model, const Stall& stall) {
  const auto outlook = stall.activity == Activity::working
                           ? "That is work, not a hang"
                           : strf("That counts as a hang after {}", format_duration(stall.limit));
  return strf("{}. {}", hang_verdict(model, stall).summary, outlook);
}

RankSet leavers_in(const JobModel& model) {
  RankSet leavers;
  for (const auto& end : model.ends) {
    if (end.event.status().ok() && !end.event.after_our_signal) leavers.insert(end.event.rank);
  }
  return leavers;
}

Verdict early_exit_of(const JobModel& model, const RankSet& leavers, const std::string& consequence) {
  return {.cause = Cause::early_exit,
          .ranks = leavers,
          .summary = strf("{} exited with status 0 while the others still needed {}: {}",
                          model.name_ranks_and_hosts(leavers), leavers.size() == 1 ? "it" : "them", consequence),
          .evidence = {"no rank failed for a reason of its own"},
          .advice =
              "Look for a return, break or exit that only some ranks take, such as at the end of uneven data. All "
              "ranks must leave together, after a last barrier."};
}

}  // namespace rankwatch
