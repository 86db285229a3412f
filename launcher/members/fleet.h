// The run's agents: starting them, talking to them, and knowing whether they are still there.
#pragma once

#include "common/wire/link.h"
#include "common/wire/transport.h"
#include "launcher/launch/job.h"
#include "launcher/members/channel.h"
#include "launcher/members/members.h"
#include "launcher/members/srun/srun.h"

namespace rankwatch {

class Fleet final : public Members {
 public:
  struct Handlers {
    // A node's failure to start, silence, return and loss arrive as Observed replies, like the agent's own.
    std::function<void(Node, Reply)> on_reply;
    // In a joined run: asks a node's own command to start its agent.
    std::function<void(const Bootstrap&)> summon;
    // Calls back when a reply that has been handed on may be acknowledged.
    std::function<void(Node, Callback)> when_stored = [](Node /*node*/, const Callback& acknowledge) { acknowledge(); };
    // An agent obeys another coordinator.
    std::function<void(const std::string& why)> on_refused;
  };

  // It starts the job's agents, or takes over those of a job that is running.
  Fleet(EventLoop& loop, Children& children, const Job& job, Handlers handlers);

  // For what is learnt elsewhere.
  void lose(Node node, const std::string& why) { on_channel_end(node, {.error = Error{why}, .node_lost = true}); }

  void send(Node node, const Order& order) override;
  void send_to_all(const Order& order) override;
  // Asks the agents to hold their output back.
  void pause_output(bool pause);

  // The one that agents connect to; 0 if all are on this machine.
  [[nodiscard]] int port() const { return port_; }

  [[nodiscard]] std::vector<Node> responsive() const override;
  [[nodiscard]] std::set<Node> unfinished() const override;
  [[nodiscard]] bool is_finished() const;

  // For a job that stops: gives up on nodes that are not yet connected, and on others once they are silent this long.
  void set_timeout(Millis timeout) { timeout_ = timeout; }
  void wind_down(Millis timeout);
  // Tells the agents to go, and calls back when they have, or have had their time.
  void dismiss(Callback on_gone);

 private:
  enum class Stage { connecting, present, done, gone };
  struct Member {
    Link link;
    Stage stage = Stage::connecting;
    std::unique_ptr<Channel> channel;
    Millis heard_at{};
    Millis opened_at{};
    bool silent = false;
    std::optional<std::pair<Millis, NodeLost>> loss;  // when its channel told of it
  };

  [[nodiscard]] Bootstrap bootstrap_of(Node node) const;
  void start_with_srun();
  void open_channel(Node node, bool rejoin);
  void on_channel_end(Node node, const Channel::Ending& ending);
  void on_packet(const std::string& peer, std::string_view packet);
  void await_return(Node node, const std::string& why);
  void note_whether_cut_off(Millis now);
  void give_up(Node node, Event why);
  // Returns when the last one began.
  Millis begin_turn();
  void tick();
  void check(Node node, Millis now);

  EventLoop& loop_;
  const Job& job_;
  Handlers handlers_;
  Starter starter_;
  KeyPair keys_ = make_key_pair();
  KeyPair agent_keys_ = make_key_pair();
  Router router_;
  int port_ = 0;
  Millis timeout_;
  // With --keep-running, the time for which no node at all is heard does not count against any.
  bool waits_while_cut_off_;
  Millis cut_off_until_{};
  std::vector<Member> members_;
  std::optional<Srun> srun_;
  Millis ticked_at_ = monotonic_now();
  // A node whose packet waits behind those of others is not silent. All that had one waiting at `heard_until_` have
  // been heard since: the router has had none left, or has handed on as many as there are nodes.
  Millis heard_until_{};
  Millis turn_began_at_{};
  std::size_t packets_in_turn_ = 0;
  Subscription ticks_;
  Subscription leaving_;
};

}  // namespace rankwatch
