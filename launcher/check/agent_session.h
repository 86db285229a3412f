// A short stay on a set of nodes, without a job or a run directory: agents start, answer some orders, and leave.
#pragma once

#include "launcher/members/fleet.h"

namespace rankwatch {

class AgentSession {
 public:
  // Returns when every node has answered or failed. Like `ask`, it throws Error if the user interrupts it.
  explicit AgentSession(const Job& job);
  AgentSession(const AgentSession&) = delete;
  AgentSession& operator=(const AgentSession&) = delete;
  // The agents undo what they were not told to keep.
  ~AgentSession();

  // Of the nodes that have not failed.
  std::map<Node, Shaped> ask(const std::function<Shape(Node)>& order_for);
  // Every node that was given an check is in the result, if only with why it did not answer.
  std::map<Node, CheckAnswer> run_check(const std::map<Node, CheckOrder>& orders);

  [[nodiscard]] int control_port() const { return fleet_.port(); }

  std::map<Node, Ready> ready;
  std::map<Node, StartFailed> failures;

 private:
  void on_reply(Node node, const Reply& reply);
  void await(std::set<Node> nodes);

  const Job& job_;
  EventLoop loop_;
  Children children_{loop_};
  Subscription signals_;
  Fleet fleet_;
  std::set<Node> awaited_;
  std::map<Node, Shaped> answers_;
  std::map<Node, CheckAnswer> findings_;
  bool interrupted_ = false;
};

}  // namespace rankwatch
