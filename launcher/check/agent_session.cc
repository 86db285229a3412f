#include "launcher/check/agent_session.h"

#include <csignal>

namespace rankwatch {

AgentSession::AgentSession(const Job& job)
    : job_{job},
      signals_{loop_.on_signals({SIGINT, SIGTERM},
                                [this](int /*signal*/) {
                                  interrupted_ = true;
                                  loop_.stop();
                                })},
      fleet_{loop_, children_, job, {.on_reply = [this](Node node, const Reply& reply) { on_reply(node, reply); }}} {
  std::signal(SIGPIPE, SIG_IGN);
  std::set<Node> all;
  for (Node node = 0; node < std::ssize(job.targets); ++node) all.insert(node);
  await(all);
}

AgentSession::~AgentSession() {
  try {
    interrupted_ = false;
    fleet_.send_to_all(Stop{});
    await(fleet_.unfinished());
    fleet_.dismiss([this] { loop_.stop(); });
    loop_.run();
  } catch (const std::exception&) {
    return;  // the agents will notice that we are gone, and do the same
  }
}

void AgentSession::await(std::set<Node> nodes) {
  awaited_ = std::move(nodes);
  while (!awaited_.empty() && !interrupted_) loop_.run();
  if (interrupted_) throw Error{"interrupted"};
}

void AgentSession::on_reply(Node node, const Reply& reply) {
  const auto* observed = std::get_if<Observed>(&reply);
  if (std::holds_alternative<Hello>(reply)) {
    fleet_.send(node, Prepare{.directory = job_.manifest.directory,
                              .variables = job_.variables,
                              .defaults = job_.defaults,
                              .purpose = Purpose::no_job});
    return;
  }
  if (const auto* answer = std::get_if<Ready>(&reply)) {
    ready[node] = *answer;
  } else if (const auto* findings = std::get_if<CheckAnswer>(&reply)) {
    findings_[node] = *findings;
  } else if (const auto* shaped = std::get_if<Shaped>(&reply)) {
    if (shaped->failure) failures.emplace(node, *shaped->failure);
    if (shaped->is_final) return;
    if (!shaped->failure) answers_[node] = *shaped;
  } else if (const auto* failure = observed != nullptr ? std::get_if<StartFailed>(&observed->event) : nullptr) {
    failures.emplace(node, *failure);
  } else if (const auto* lost = observed != nullptr ? std::get_if<NodeLost>(&observed->event) : nullptr) {
    failures.emplace(node, StartFailed{.what = lost->why});
  } else if (!std::holds_alternative<Done>(reply)) {
    return;
  }
  if (awaited_.erase(node) > 0 && awaited_.empty()) loop_.stop();
}

std::map<Node, CheckAnswer> AgentSession::run_check(const std::map<Node, CheckOrder>& orders) {
  std::set<Node> nodes;
  const auto present = fleet_.unfinished();
  for (const auto& [node, order] : orders) {
    findings_[node] = {.failure = "its agent is gone"};
    if (!present.contains(node)) continue;
    nodes.insert(node);
    fleet_.send(node, order);
  }
  await(nodes);
  return std::exchange(findings_, {});
}

std::map<Node, Shaped> AgentSession::ask(const std::function<Shape(Node)>& order_for) {
  auto nodes = fleet_.unfinished();
  std::erase_if(nodes, [&](Node node) { return failures.contains(node); });
  for (const Node node : nodes) fleet_.send(node, order_for(node));
  await(nodes);
  return std::exchange(answers_, {});
}

}  // namespace rankwatch
