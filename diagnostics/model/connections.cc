#include "diagnostics/model/connections.h"

#include "common/records/connection_id.h"

namespace rankwatch {
namespace {

Fingerprint without_end(Fingerprint connection) { return connection & ~kHigherEnd; }

}  // namespace

void Connections::open(Fingerprint end, Rank rank) {
  auto& holders = holders_[without_end(end)];
  holders.insert(rank);
  lone_ends_.erase(end);
  lone_ends_.erase(end ^ kHigherEnd);
  if (holders.size() == 1) lone_ends_[end] = rank;
}

void Connections::close(Fingerprint connection, Rank rank) {
  const auto holders = holders_.find(without_end(connection));
  if (holders == holders_.end() || holders->second.erase(rank) == 0 || !holders->second.empty()) return;
  holders_.erase(holders);
  lone_ends_.erase(connection);
  lone_ends_.erase(connection ^ kHigherEnd);
}

// The other end is the only lone one that has the same ports the other way round. Two ranks that happen to reach an
// outside server from the same port have them the same way round.
std::optional<Rank> Connections::holder_behind_nat(Fingerprint connection) const {
  const auto own = lone_ends_.lower_bound(without_end(connection));
  if (own == lone_ends_.end() || without_end(own->first) != without_end(connection)) return std::nullopt;
  const auto ports = ports_of(connection);
  std::optional<Rank> found;
  for (auto other = lone_ends_.lower_bound(ports << kBitsBelowPorts);
       other != lone_ends_.end() && ports_of(other->first) == ports; ++other) {
    if ((other->first & kHigherEnd) == (own->first & kHigherEnd) || other->second == own->second) continue;
    if (found) return std::nullopt;
    found = other->second;
  }
  return found;
}

RankSet Connections::holders_of(Fingerprint connection) const {
  const auto found = holders_.find(without_end(connection));
  auto holders = found != holders_.end() ? found->second : RankSet{};
  if (const auto other = holder_behind_nat(connection)) holders.insert(*other);
  return holders;
}

bool Connections::joins_ranks(Fingerprint connection) const {
  const auto found = holders_.find(without_end(connection));
  return found != holders_.end() && (found->second.size() > 1 || holder_behind_nat(connection));
}

}  // namespace rankwatch
