#include "common/base/sockets.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "common/base/error.h"
#include "common/base/text.h"

namespace rankwatch {
namespace {

struct Address {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;

  template <typename Form = sockaddr>
  Form* as() {
    return reinterpret_cast<Form*>(&storage);
  }
};

Address unix_address(const std::string& name) {
  Address address;
  auto* form = address.as<sockaddr_un>();
  form->sun_family = AF_UNIX;
  address.length = offsetof(sockaddr_un, sun_path) + name.copy(form->sun_path, sizeof form->sun_path - 1);
  if (name.starts_with('@')) form->sun_path[0] = '\0';
  return address;
}

// Its family is AF_UNSPEC if the text is no address.
Address inet_address(const std::string& text, int port) {
  Address address;
  if (::inet_pton(AF_INET, text.c_str(), &address.as<sockaddr_in>()->sin_addr) == 1) {
    address.storage.ss_family = AF_INET;
  } else if (::inet_pton(AF_INET6, text.c_str(), &address.as<sockaddr_in6>()->sin6_addr) == 1) {
    address.storage.ss_family = AF_INET6;
  }
  address.as<sockaddr_in>()->sin_port = htons(port);  // at the same place in both forms
  return address;
}

UniqueFd make_socket(int family, int type) { return UniqueFd{::socket(family, type | SOCK_CLOEXEC, 0)}; }

UniqueFd listening(UniqueFd socket, Address address) {
  if (::bind(socket.get(), address.as(), address.length) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) return {};
  return socket;
}

Address local_address(int socket) {
  Address address;
  ::getsockname(socket, address.as(), &address.length);
  return address;
}

}  // namespace

SocketPair make_socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw os_error("cannot make a socket pair");
  return {.ours = UniqueFd{ends[0]}, .theirs = UniqueFd{ends[1]}};
}

UniqueFd listen_unix(const std::string& name) {
  return listening(make_socket(AF_UNIX, SOCK_STREAM), unix_address(name));
}

UniqueFd connect_unix(const std::string& name) {
  auto socket = make_socket(AF_UNIX, SOCK_STREAM);
  auto address = unix_address(name);
  if (::connect(socket.get(), address.as(), address.length) != 0) return {};
  return socket;
}

UniqueFd accept_own_user(int listener) {
  UniqueFd socket{::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)};
  ucred peer{};
  socklen_t length = sizeof peer;
  if (!socket || ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) return {};
  if (peer.uid != ::geteuid() && peer.uid != 0) return {};
  return socket;
}

UniqueFd listen_tcp(int port, const std::string& address) {
  const int on = 1;
  const int off = 0;
  auto socket = make_socket(AF_INET6, SOCK_STREAM);
  const bool dual =
      address.empty() && socket && ::setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off) == 0;
  if (!dual) socket = make_socket(contains(address, ":") ? AF_INET6 : AF_INET, SOCK_STREAM);
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  return listening(std::move(socket), inet_address(dual ? "::" : address.empty() ? "0.0.0.0" : address, port));
}

UniqueFd connect_tcp(const std::string& address, int port, Millis timeout) {
  auto target = inet_address(address, port);
  auto socket = make_socket(target.storage.ss_family, SOCK_STREAM);
  const timeval limit{.tv_sec = timeout.count() / 1000, .tv_usec = timeout.count() % 1000 * 1000};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  if (::connect(socket.get(), target.as(), target.length) == 0) return socket;
  if (errno == EINPROGRESS) errno = ETIMEDOUT;
  return {};
}

int local_port(int socket) { return ntohs(local_address(socket).as<sockaddr_in>()->sin_port); }

std::string local_address_of(int socket) { return address_text(local_address(socket).as()); }

std::string peer_address_of(int socket) {
  Address address;
  ::getpeername(socket, address.as(), &address.length);
  return address_text(address.as());
}

std::vector<std::string> resolve_host(const std::string& name) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (::getaddrinfo(name.c_str(), nullptr, &hints, &list) != 0) return {};
  Strings addresses;
  for (const auto* entry = list; entry != nullptr; entry = entry->ai_next)
    addresses.push_back(address_text(entry->ai_addr));
  ::freeaddrinfo(list);
  std::stable_partition(addresses.begin(), addresses.end(),
                        [](const std::string& address) { return !contains(address, ":"); });
  return addresses;
}

std::string address_text(const sockaddr* address) {
  std::array<char, INET6_ADDRSTRLEN> buffer{};
  if (address->sa_family == AF_INET) {
    ::inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, buffer.data(), buffer.size());
  } else if (address->sa_family == AF_INET6) {
    ::inet_ntop(AF_INET6, &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr, buffer.data(), buffer.size());
  }
  const std::string text{buffer.data()};
  return text.starts_with("::ffff:") && contains(text, ".") ? text.substr(7) : text;
}

std::vector<Interface> own_interfaces() {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return {};
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
    const auto address = address_text(entry->ifa_addr);
    if (address.empty() || address == "::1" || starts_with_any(address, {"127.", "fe80:"})) continue;
    interfaces.push_back({.name = entry->ifa_name, .address = address});
  }
  ::freeifaddrs(list);
  return interfaces;
}

std::string source_address_for(const std::string& address) {
  auto target = inet_address(address, 9);
  const auto socket = make_socket(target.storage.ss_family, SOCK_DGRAM);
  if (::connect(socket.get(), target.as(), target.length) != 0) return {};
  return address_text(local_address(socket.get()).as());
}

std::string interface_towards(const std::string& address) {
  const auto source = source_address_for(address);
  for (const auto& interface : own_interfaces()) {
    if (interface.address == source) return interface.name;
  }
  return source.starts_with("127.") ? "lo" : "";
}

Subscription probe_connect(EventLoop& loop, const std::string& address, int port, Millis deadline,
                           std::function<void(int)> on_answer) {
  struct Attempt {
    UniqueFd socket;
    Subscription connecting;
    Subscription timer;
  };
  auto target = inet_address(address, port);
  const auto attempt = std::make_shared<Attempt>();
  const auto answer = [self = attempt.get(), on_answer = std::move(on_answer)](int error) {
    *self = {};
    on_answer(error);
  };

  attempt->socket = make_socket(target.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK);
  const int fd = attempt->socket.get();
  if (::connect(fd, target.as(), target.length) != 0 && errno != EINPROGRESS) {
    attempt->timer = loop.after(0ms, [answer, error = errno] { answer(error); });
    return attempt;
  }
  attempt->timer = loop.after(deadline, [answer] { answer(ETIMEDOUT); });
  attempt->connecting = loop.on_writable(fd, [answer, fd] {
    int error = 0;
    socklen_t length = sizeof error;
    ::getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length);
    answer(error);
  });
  return attempt;
}

}  // namespace rankwatch
