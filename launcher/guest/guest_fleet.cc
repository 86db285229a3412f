#include "launcher/guest/guest_fleet.h"

#include "common/base/error.h"
#include "common/base/fingerprint.h"
#include "common/base/random.h"
#include "common/base/strf.h"
#include "launcher/hosts/host_names.h"
#include "launcher/output/debug_log.h"

namespace rankwatch {
namespace {

constexpr Millis kFleetBeat = 500ms;
constexpr Millis kCopySilentAfter = 4s;
constexpr Millis kStraySession = 10s;

}  // namespace

GuestFleet::GuestFleet(EventLoop& loop, const GuestAddress& address, OnReply on_reply)
    : on_reply_{std::move(on_reply)},
      tag_{.id = fingerprint(random_hex(32)) | 1U, .precedence = address.precedence},
      router_{loop, address.keys.coordinator, address.keys.agent.public_key,
              [this](const std::string& peer, std::string_view packet) { on_packet(peer, packet); }},
      ticks_{loop.every(kFleetBeat, [this] { tick(); })} {
  router_.bind(address.local_endpoint);
  for (const int port : address.ports) {
    try {
      router_.bind(strf("tcp://*:{}", port));
      is_listening_ = true;
      debug("the coordinator listens on port {}", port);
      break;
    } catch (const Error&) {
      continue;  // another job has it, and the copies try the next one too
    }
  }
}

void GuestFleet::on_packet(const std::string& peer, std::string_view packet) {
  if (CoordinatorTag::take_from(packet).id != tag_.id) return router_.send(peer, tag_.before({}));
  const auto transmit = [this, peer](std::string_view own) { router_.send(peer, tag_.before(own)); };
  auto& session = sessions_.try_emplace(peer, Session{Link{transmit}}).first->second;
  session.heard_at = monotonic_now();
  const auto message = session.link.receive(packet);
  auto reply = message ? std::optional{decode_reply(*message)} : std::nullopt;
  const auto* join = reply ? std::get_if<Join>(&*reply) : nullptr;
  if (join != nullptr && join->as_peer.node >= 0 && join->as_peer.node < static_cast<int>(kMostHosts))
    admit(peer, join->as_peer.node);
  if (!session.node) return;
  const Node node = *session.node;
  auto& member = members_.at(node);
  const auto before = std::exchange(member.heard_at, session.heard_at);
  if (std::exchange(member.is_silent, false)) on_reply_(node, Observed{NodeBack{session.heard_at - before}});
  if (reply) debug_received(node, *reply);
  if (reply) on_reply_(node, std::move(*reply));
}

void GuestFleet::admit(const std::string& peer, Node node) {
  auto& member = members_[node];
  if (const auto earlier = sessions_.find(member.session); earlier != sessions_.end()) earlier->second.node.reset();
  member.session = peer;
  sessions_.at(peer).node = node;
}

void GuestFleet::expect(Node node, Millis silence) { members_[node].heard_at = monotonic_now() - silence; }

void GuestFleet::forget(Node node) {
  const auto member = members_.extract(node);
  if (const auto session = member ? sessions_.find(member.mapped().session) : sessions_.end();
      session != sessions_.end())
    session->second.node.reset();
}

void GuestFleet::tick() {
  const auto now = monotonic_now();
  // While this process did not run it heard nothing, through no fault of the copies.
  const auto lost_time = std::max(now - std::exchange(ticked_at_, now) - 2 * kFleetBeat, 0ms);
  std::erase_if(sessions_,
                [&](const auto& entry) { return !entry.second.node && now - entry.second.heard_at > kStraySession; });
  for (auto& [peer, session] : sessions_) {
    if (session.node || !session.link.all_acknowledged()) session.link.beat();
  }
  std::map<Node, Millis> fallen_silent;
  for (auto& [node, member] : members_) {
    member.heard_at = std::min(now, member.heard_at + lost_time);
    if (now - member.heard_at >= kCopySilentAfter && !router_.has_backlog() && !std::exchange(member.is_silent, true))
      fallen_silent[node] = now - member.heard_at;
  }
  for (const auto& [node, silence] : fallen_silent) on_reply_(node, Observed{NodeSilent{silence}});
}

void GuestFleet::send(Node node, const Order& order) {
  debug_sent(node, order);
  const auto member = members_.find(node);
  const auto session = member != members_.end() ? sessions_.find(member->second.session) : sessions_.end();
  if (session != sessions_.end()) session->second.link.send(encode(order));
}

void GuestFleet::send_to_all(const Order& order) {
  for (const auto& [node, member] : members_) send(node, order);
}

void GuestFleet::pause_output(bool pause) {
  for (auto& [peer, session] : sessions_) session.link.pause_peer(pause);
}

std::vector<Node> GuestFleet::responsive() const {
  std::vector<Node> nodes;
  for (const auto& [node, member] : members_) {
    if (!member.is_silent && !member.session.empty()) nodes.push_back(node);
  }
  return nodes;
}

std::set<Node> GuestFleet::unfinished() const {
  std::set<Node> nodes;
  for (const auto& [node, member] : members_) nodes.insert(nodes.end(), node);
  return nodes;
}

bool GuestFleet::has_delivered_all() {
  bool is_delivered = true;
  for (const Node node : responsive()) {
    auto& link = sessions_.at(members_.at(node).session).link;
    if (!link.all_acknowledged()) link.ping();
    is_delivered &= link.all_acknowledged();
  }
  return is_delivered;
}

}  // namespace rankwatch
