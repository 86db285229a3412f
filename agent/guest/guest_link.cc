#include "agent/guest/guest_link.h"

#include "common/base/random.h"
#include "common/base/sockets.h"

namespace rankwatch {
namespace {

constexpr Millis kGuestBeat = 500ms;
constexpr Millis kSilentAfter = 2s;
constexpr Millis kDialTimeout = 3s;  // TCP would back off for minutes after an outage

Dealer dealer_for(EventLoop& loop, const Leads& leads, const std::string& name, const std::string& endpoint,
                  Dealer::OnPacket on_packet) {
  Dealer dealer{loop, name, {leads.public_key, leads.secret_key}, leads.coordinator_key, std::move(on_packet)};
  dealer.connect(endpoint);
  return dealer;
}

}  // namespace

GuestLink::GuestLink(EventLoop& loop, Handlers handlers)
    : loop_{loop}, handlers_{std::move(handlers)}, ticks_{loop.every(kGuestBeat, [this] { tick(); })} {}

void GuestLink::follow(Leads leads) {
  leads_ = std::move(leads);
  ask_around();
}

void GuestLink::send(std::string encoded_reply) {
  if (session_) session_->link.send(std::move(encoded_reply));
}

bool GuestLink::is_unheard() const { return !session_ || silence() >= kSilentAfter; }

std::optional<std::int64_t> GuestLink::precedence() const {
  return session_ ? std::optional{session_->tag.precedence} : std::nullopt;
}

std::string GuestLink::own_address() const {
  constexpr std::string_view kScheme = "tcp://";
  const auto& endpoint = session_->leads.endpoints.front();
  if (!endpoint.starts_with(kScheme)) return {};
  return source_address_for(split(endpoint.substr(kScheme.size(), endpoint.rfind(':') - kScheme.size()), "[]").front());
}

// While this process does not run, as under `scontrol suspend`, it can hear nothing.
void GuestLink::tick() {
  const auto now = monotonic_now();
  heard_at_ = std::min(now, heard_at_ + std::max(now - std::exchange(ticked_at_, now) - 2 * kGuestBeat, 0ms));
  if (session_) session_->link.beat();
  if (session_ && is_unheard() && now - session_->dialled_at > kDialTimeout) dial();
  if (!is_unheard() && session_->tag.precedence == 0) return questions_.clear();
  if (now - asked_at_ > kDialTimeout || questions_.empty()) ask_around();
}

void GuestLink::ask_around() {
  asked_at_ = monotonic_now();
  questions_.clear();
  if (leads_.secret_key.empty()) return;
  auto endpoints = leads_.endpoints;
  for (const auto& copy : successors_) {
    for (const int port : leads_.ports) endpoints.push_back(tcp_endpoint(copy.address, port));
  }
  for (const auto& endpoint : endpoints) {
    const auto on_packet = [this, endpoint](std::string_view packet) {
      on_answer(endpoint, CoordinatorTag::take_from(packet));
    };
    questions_.push_back(dealer_for(loop_, leads_, random_hex(16), endpoint, on_packet));
    questions_.back().send(CoordinatorTag{}.before({}));
  }
}

void GuestLink::on_answer(const std::string& endpoint, const CoordinatorTag& tag) {
  if (session_ && (tag.id == session_->tag.id || (!is_unheard() && tag.precedence >= session_->tag.precedence))) return;
  auto leads = leads_;
  leads.endpoints = {endpoint};
  session_.reset();
  session_.emplace(Session{
      .tag = tag, .leads = leads, .name = random_hex(16), .link = Link{[this](std::string_view packet) {
                                                            session_->dealer->send(session_->tag.before(packet));
                                                          }}});
  heard_at_ = monotonic_now();
  dial();
  handlers_.on_change(!known_.insert(tag.id).second);
}

void GuestLink::dial() {
  session_->dialled_at = monotonic_now();
  session_->dealer = dealer_for(loop_, session_->leads, session_->name, session_->leads.endpoints.front(),
                                [this](std::string_view packet) { on_packet(packet); });
  session_->link.beat();
}

void GuestLink::on_packet(std::string_view packet) {
  if (CoordinatorTag::take_from(packet).id != session_->tag.id || packet.empty()) return;
  heard_at_ = monotonic_now();
  if (const auto message = session_->link.receive(packet)) handlers_.on_order(decode_order(*message));
  if (has_credit()) handlers_.on_credit();
}

}  // namespace rankwatch
