#include "launcher/members/join/meeting.h"

#include <sys/socket.h>

#include <algorithm>
#include <thread>

#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/sockets.h"
#include "common/base/strf.h"
#include "launcher/cli/printing.h"

namespace rankwatch {
namespace {

// Empty if it is welcome.
std::string objection_to(const Introduction& other, const Introduction& own, const std::vector<Follower>& followers) {
  if (other.job != own.job) return strf("the job there is '{}', not '{}'", own.job, other.job);
  if (other.bundle != own.bundle) return "it runs another build of rankwatch; all nodes need the same";
  if (other.nodes != own.nodes) return strf("it has --nnodes {}, not {}", own.nodes, other.nodes);
  const auto has_its_rank = [&](const Follower& one) { return one.introduction.node_rank == other.node_rank; };
  if (other.node_rank && (other.node_rank == 0 || std::any_of(followers.begin(), followers.end(), has_its_rank)))
    return strf("another node has --node-rank {}", *other.node_rank);
  return {};
}

std::vector<Follower> lead(const UniqueFd& listener, const MeetingPlace& place, const Introduction& own,
                           const Identity& identity) {
  const auto deadline = monotonic_now() + place.timeout;
  print_message(strf("waiting for {} on port {}", counted(place.nodes - 1, "more node"), place.port));
  std::vector<Follower> followers;
  while (std::ssize(followers) + 1 < place.nodes) {
    if (!await_readable(listener.get(), deadline - monotonic_now())) {
      Strings hosts{own.host};
      for (const auto& follower : followers) hosts.push_back(follower.introduction.host);
      throw Error{strf("only {} of {} nodes came in {}: {}", hosts.size(), place.nodes, format_duration(place.timeout),
                       shortened(join(hosts, ", "), 300)),
                  "start the command on every node, with the same address and port"};
    }
    UniqueFd socket{::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
    const auto peer = peer_address_of(socket.get());
    try {
      const auto connection =
          std::make_shared<SecureSocket>(std::move(socket), identity, SecureSocket::Side::answering);
      const auto other =
          json::from_text<Introduction>(await_readable(connection->fd(), 5s) ? connection->receive().value_or("") : "");
      // One that has gone meanwhile may be back, as a restarted pod is.
      std::erase_if(followers, [](const Follower& one) { return await_readable(one.connection->fd(), 0ms); });
      const auto objection = objection_to(other, own, followers);
      if (!connection->send(objection) || !objection.empty()) throw Error{objection};
      followers.push_back({other, connection});
    } catch (const Error& error) {
      print_message(strf("turned {} away: {}", peer, printable(error.what())));
    }
  }
  std::stable_sort(followers.begin(), followers.end(), [](const Follower& a, const Follower& b) {
    return std::tie(a.introduction.node_rank, a.introduction.host) <
           std::tie(b.introduction.node_rank, b.introduction.host);
  });
  return followers;
}

std::shared_ptr<SecureSocket> follow(UniqueFd socket, const MeetingPlace& place, const Introduction& own,
                                     const Identity& identity) {
  try {
    auto connection = std::make_shared<SecureSocket>(std::move(socket), identity, SecureSocket::Side::calling);
    const auto objection =
        connection->send(json::stored(own)) ? connection->receive().value_or("it hung up") : "it hung up";
    if (!objection.empty()) throw Error{printable(objection)};
    return connection;
  } catch (const Error& error) {
    throw Error{strf("cannot join {} on port {}: {}", place.host, place.port, error.what()),
                "all nodes need the same RANKWATCH_SECRET or key, and the same options"};
  }
}

}  // namespace

Meeting meet(const MeetingPlace& place, const Introduction& own) {
  const auto identity = own_identity();
  bool has_told = false;
  // A pod's name may resolve only once that pod is up.
  for (const auto start = monotonic_now(); monotonic_now() - start < place.timeout;
       std::this_thread::sleep_for(200ms)) {
    const auto addresses = place.node_rank == 0 ? Strings{} : resolve_host(place.host);
    const bool is_here = std::any_of(addresses.begin(), addresses.end(),
                                     [](const std::string& one) { return static_cast<bool>(listen_tcp(0, one)); });
    if (place.node_rank ? *place.node_rank == 0 : is_here) {
      if (const auto listener = listen_tcp(place.port)) return {.followers = lead(listener, place, own, identity)};
      if (place.node_rank)
        throw Error{strf("cannot use the master port {}: {}", place.port, errno_text()),
                    "end what holds it, or choose another"};
    }
    for (const auto& address : addresses) {
      if (auto socket = connect_tcp(address, place.port, 3s))
        return {.leader = follow(std::move(socket), place, own, identity)};
    }
    if (monotonic_now() - start > 3s && !std::exchange(has_told, true))
      print_message(strf("waiting for {} to listen on port {}", place.host, place.port));
  }
  throw Error{strf("{} did not listen on port {} in {}", place.host, place.port, format_duration(place.timeout)),
              "start the command there too"};
}

}  // namespace rankwatch
