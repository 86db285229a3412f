#include <algorithm>

#include "diagnostics/verdict/wording/wording.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostMpiLines = 4;

std::string name_tag(const MpiTransfer& transfer) { return transfer.tag ? strf("tag {}", *transfer.tag) : "any tag"; }

std::string name_communicator(const MpiTransfer& transfer) {
  return transfer.communicator.empty() ? "another communicator" : transfer.communicator;
}

std::string describe_transfer(const MpiTransfer& transfer) {
  const auto peer = transfer.peer                   ? strf("rank {}", *transfer.peer)
                    : transfer.communicator.empty() ? "a peer"
                                                    : "any rank";
  const auto on =
      transfer.communicator.empty() || transfer.communicator == kMpiWorld ? "" : " on " + transfer.communicator;
  return transfer.is_send
             ? strf("to send {} with {} to {}{}", counted(transfer.count, "element"), name_tag(transfer), peer, on)
             : strf("to receive {} from {}{}", name_tag(transfer), peer, on);
}

// mpi4py makes a collective of Python objects out of other calls, so its method says more. Cython names that
// `__pyx_pw_6mpi4py_3MPI_4Comm_293allreduce`.
std::string name_mpi_call(const RankState& state) {
  for (const auto& function : split(state.functions, "\n")) {
    if (function.starts_with("__pyx_pw_6mpi4py") && state.call != "MPI_Finalize")
      return function.substr(function.find_last_of("0123456789") + 1);
  }
  return state.call;
}

// "waits in MPI_Recv to receive tag 0 from rank 1", "is in MPI_Finalize"
std::string describe_mpi_wait(const RankState& state) {
  if (!state.mpi || state.mpi->open.empty() || state.wait == Wait::collective) return "is in " + name_mpi_call(state);
  const auto& open = state.mpi->open;
  const auto more = open.size() > 2 ? strf(", and for {} more", open.size() - 2) : "";
  return strf("waits in {} {}{}{}", state.mpi->call, describe_transfer(open.front()),
              open.size() > 1 ? " and " + describe_transfer(open[1]) : "", more);
}

bool all_only(const Stall& stall, const RankSet& ranks, bool send) {
  return ranks.size() > 1 && std::all_of(ranks.begin(), ranks.end(), [&](Rank rank) {
           const auto& state = stall.state_of(rank);
           return state.mpi && state.wait != Wait::collective && !state.mpi->open.empty() &&
                  std::all_of(state.mpi->open.begin(), state.mpi->open.end(),
                              [&](const MpiTransfer& one) { return one.is_send == send; });
         });
}

// A summary names its culprits with their hosts.
std::string summary_with(const Subject& subject, const std::string& reason) {
  const auto& finding = subject.finding;
  const auto time = how_long(subject.situation).empty() ? "" : " for" + how_long(subject.situation);
  const auto where = subject.where().empty() ? "" : strf(", with rank {}{}", *finding.stack.rank, subject.where());
  if (finding.ranks.empty()) return strf("{}; the job has stood still{}{}", reason, time, where);
  return strf("{}; {} {} held the job up{}{}", reason, subject.who(), finding.ranks.size() == 1 ? "has" : "have", time,
              where);
}

}  // namespace

Wording with_mpi_reason(const Subject& subject, Wording wording) {
  const auto& stall = *subject.situation.stall;
  const auto shown = subject.finding.stack.rank;
  const auto is_in_mpi = [&](Rank rank) { return stall.state_of(rank).mpi.has_value(); };
  if (!shown || !stall.waiters.contains(*shown) || !std::all_of(stall.waiters.begin(), stall.waiters.end(), is_in_mpi))
    return wording;
  const auto cycle = subject.situation.graph->cycle();
  const auto& ranks = cycle.empty() ? stall.waiters : cycle;
  const bool is_pair = ranks.size() == 2;
  const auto who = is_pair ? strf("ranks {} and {}", *ranks.begin(), *ranks.rbegin()) : name_ranks(ranks);
  const auto* whom = is_pair ? "the other" : "another of them";
  const auto& awaited = *subject.situation.graph->waiters.at(*shown).awaited;
  std::string reason;
  if (all_only(stall, ranks, false)) {
    reason = strf("{} each wait to receive from {}", who, whom);
    wording.advice = advice("send-before-receiving");
  } else if (all_only(stall, ranks, true)) {
    reason = strf("{} each wait to send to {}, and none receives", who, whom);
    wording.advice = advice("receive-while-sending");
  } else if (!awaited.empty() || !stall.state_of(*shown).mpi->open.empty()) {
    const auto is_other = [&](Rank rank) { return rank != *shown && (awaited.empty() || awaited.contains(rank)); };
    const auto other = std::find_if(stall.waiters.begin(), stall.waiters.end(), is_other);
    reason = strf("rank {} {}", *shown, describe_mpi_wait(stall.state_of(*shown)));
    if (other != stall.waiters.end()) {
      const auto& ours = stall.state_of(*shown);
      const auto& theirs = stall.state_of(*other);
      reason += strf(", while rank {} {}", *other, describe_mpi_wait(theirs));
      if (ours.wait == Wait::collective && theirs.wait == Wait::collective &&
          name_mpi_call(ours) != name_mpi_call(theirs))
        wording.advice = advice("make-same-calls");
    }
  } else {
    return wording;
  }
  wording.summary = summary_with(subject, reason);
  Strings lines;
  for (auto rank = ranks.begin(); rank != ranks.end() && lines.size() < kMostMpiLines && reason.starts_with(who);
       ++rank)
    lines.push_back(strf("rank {} {}", *rank, describe_mpi_wait(stall.state_of(*rank))));
  wording.evidence.insert(wording.evidence.begin(), lines.begin(), lines.end());
  return wording;
}

Wording word(const Subject& subject, const details::UnmatchedMessage& values) {
  const auto& [sender, receiver, sent, awaited] = values;
  const bool is_of_tags = sent.communicator == awaited.communicator;
  const auto reason = is_of_tags ? strf("rank {} sends {}, and rank {} waits for {}", sender, name_tag(sent), receiver,
                                        name_tag(awaited))
                                 : strf("rank {} sends on {}, and rank {} waits on {}", sender, name_communicator(sent),
                                        receiver, name_communicator(awaited));
  const auto& stall = *subject.situation.stall;
  return {.summary = summary_with(subject, reason),
          .evidence = {strf("rank {} {}", receiver, describe_mpi_wait(stall.state_of(receiver))),
                       strf("rank {} {}, and its last message to rank {} had {}", sender,
                            describe_mpi_wait(stall.state_of(sender)), receiver, name_tag(sent))},
          .advice = advice("match-tags")};
}

}  // namespace rankwatch
