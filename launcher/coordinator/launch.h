// From agents that answer to ranks that run: every node confirms the command, then all agree on rank 0's address.
#pragma once

#include "launcher/coordinator/attachment.h"
#include "launcher/coordinator/fleet.h"

namespace rankwatch {

class Launch {
 public:
  using Recorder = std::function<void(std::optional<Node>, const Event&)>;

  Launch(const Job& job, Fleet& fleet, Recorder record) : job_{job}, fleet_{fleet}, record_{std::move(record)} {}

  void on(Node node, const Hello& hello);
  void on(Node node, const Ready& ready);
  void on(Node node, const Routes& routes);
  void cancel() { cancelled_ = true; }

  [[nodiscard]] std::size_t answers() const { return ready_.size(); }
  // The other nodes that this one is to try when the network is in doubt.
  [[nodiscard]] std::vector<Peer> peers_of(Node node) const;

 private:
  void ask_routes(std::vector<NodeAddress> candidates);
  void choose_route();
  bool find_foreign_ranks();
  [[nodiscard]] Start attach_order(Node node) const;
  void start(const NodeAddress& master, std::size_t route);

  const Job& job_;
  Fleet& fleet_;
  Recorder record_;
  std::map<Node, Ready> ready_;
  std::vector<NodeAddress> candidates_;
  std::map<Node, Routes> routes_;
  std::vector<Peer> peers_;
  Attachment attachment_;
  bool cancelled_ = false;
};

}  // namespace rankwatch
