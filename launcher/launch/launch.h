// From agents that answer to ranks that run: every node confirms the command, then all agree on rank 0's address.
#pragma once

#include "launcher/launch/attachment.h"
#include "launcher/launch/placement.h"
#include "launcher/shaping/job_shaping.h"

namespace rankwatch {

class Launch {
 public:
  using Recorder = JobShaping::Recorder;

  Launch(EventLoop& loop, const Job& job, Fleet& fleet, const Recorder& record)
      : job_{job}, fleet_{fleet}, record_{record}, shaping_{loop, job, fleet, record} {}

  void on(Node node, const Hello& hello);
  void on(Node node, const Ready& ready);
  void on(Node node, const Routes& routes);
  void on(Node node, const Shaped& shaped) { shaping_.on(node, shaped); }
  // In place of all these, from the agent of a job that has run for `age`.
  void on(Node node, const TakenOver& greeting, Millis age);
  void cancel() { cancelled_ = true; }

  [[nodiscard]] std::size_t answers() const { return shaping_.is_applying() ? 0 : ready_.size(); }
  // The other nodes that this one is to try when the network is in doubt.
  [[nodiscard]] std::vector<Peer> peers_of(Node node) const;

 private:
  void ask_routes(std::vector<NodeAddress> candidates);
  void choose_route();
  bool find_foreign_ranks();
  bool can_profile(const Placement& placement);
  [[nodiscard]] Start attach_order(Node node) const;
  void start(const NodeAddress& master, std::size_t route);
  void start_ranks(const NodeAddress& master, std::size_t route);

  const Job& job_;
  Fleet& fleet_;
  Recorder record_;
  JobShaping shaping_;
  std::map<Node, Ready> ready_;
  std::vector<NodeAddress> candidates_;
  std::map<Node, Routes> routes_;
  std::vector<Peer> peers_;
  Attachment attachment_;
  bool cancelled_ = false;
};

}  // namespace rankwatch
