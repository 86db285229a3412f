// Sends what the agent's parts observe to the coordinator, and first adds to it what other parts know. For example,
// the counters come from /proc, but only the preloaded library knows how many NCCL calls a rank has made.
#pragma once

#include "agent/core/outbox.h"
#include "agent/mpi/one_world_check.h"
#include "agent/observe/inrank_link.h"
#include "agent/ranks/found_ranks.h"
#include "agent/ranks/ranks.h"

namespace rankwatch {

class EvidenceSender {
 public:
  struct Parts {
    ReplyChannel& uplink;
    Outbox& outbox;
    FailSoft& fail_soft;
    Ranks& ranks;
    FoundRanks& found;
    NcclReader& nccl;
    const OneWorldCheck* one_world = nullptr;
  };

  explicit EvidenceSender(const Parts& parts) : parts_{parts} {}

  // A rank's last words explain its death, so its output goes out before Dying and RankEnded if there is credit.
  void report(Event event);
  // Any reply but Observed is sent as it is.
  void send(Reply reply);

  void note_answer(const Gathered& order);
  // Sends the starts and the ends of the commands again.
  void repeat_starts_and_ends();

  // Ends the backlog for a new coordinator, and repeats what the old one may have had only in its memory.
  void greet_new_coordinator(const TakenOver& greeting);

 private:
  void complete(Counters& counters) const;
  void complete(Stacks& stacks) const;
  void report_last_calls(const RankEnded& end);
  [[nodiscard]] bool is_worth_keeping(const Event& event) const;
  void transmit(Event event);

  Parts parts_;
  Strings starts_and_ends_;  // of the ranks, encoded
  std::vector<Gather> unanswered_;
};

}  // namespace rankwatch
