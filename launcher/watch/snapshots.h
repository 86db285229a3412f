// Asking the nodes for stacks: full snapshots, and the polls that follow a quiet job.
#pragma once

#include "common/base/event_loop.h"
#include "diagnostics/model/stacks/stack_deduplicator.h"
#include "diagnostics/model/stall.h"
#include "launcher/members/members.h"
#include "launcher/watch/journal.h"

namespace rankwatch {

class Snapshots {
 public:
  // The other nodes that a node is to try when the network is in doubt.
  using PeersOf = std::function<std::vector<Peer>(Node)>;

  Snapshots(EventLoop& loop, Members& fleet, PeersOf peers_of, Journal& journal)
      : loop_{loop}, fleet_{fleet}, peers_of_{std::move(peers_of)}, journal_{journal} {}

  // Calls back with its number when it is complete, or when the rest is overdue.
  void take(Occasion occasion, const std::string& stall, std::function<void(int)> on_done);
  // The same for a job that stands still and is about to be stopped. It waits for slow nodes only briefly.
  void take_before_signal(std::function<void(int)> on_done);
  // Whether RAS has answered for this stall, or has had its time, or is not to be asked.
  bool has_asked_ras(const Stall& stall);
  // At the nodes that are not still busy with the last one, and have rested for as long as it took.
  void poll();

  void on(Node node, Stacks stacks);
  // A copy of `watch` that has come back will not answer what it was asked before.
  void forget_poll(Node node) { polling_since_.erase(node); }
  // After any part of a snapshot has been recorded.
  void check();

  [[nodiscard]] bool is_taking(Occasion occasion) const;

 private:
  struct Pending {
    Occasion occasion;
    std::function<void(int)> on_done;
    Subscription deadline;
  };

  void ask(Occasion occasion, const std::string& stall, bool is_urgent, std::function<void(int)> on_done);
  int next_number();
  int number_for_unasked(Node node);
  void finish(int number);

  EventLoop& loop_;
  Members& fleet_;
  PeersOf peers_of_;
  Journal& journal_;
  std::map<int, StackDeduplicator> deduplicators_;
  int last_number_ = 0;
  int unasked_number_ = 0;
  std::map<int, Pending> pending_;
  std::map<Node, Millis> polling_since_;
  std::map<Node, Millis> resting_until_;
  int ras_snapshot_ = 0;
  Millis ras_asked_at_{};
};

}  // namespace rankwatch
