#include "agent/probes/proc/socket_table.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <linux/unix_diag.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "common/base/files.h"
#include "common/base/strf.h"
#include "common/records/connection_id.h"

namespace rankwatch {
namespace {

// The kernel's numbers for the states of a socket.
constexpr unsigned kEstablished = 1;
constexpr unsigned kTimeWait = 6;
constexpr unsigned kListen = 10;

constexpr unsigned kManyRetransmits = 3;
constexpr unsigned kLongQueue = 16 << 10;

// Older kernels send shorter structures. The members that are missing stay zero.
template <typename Plain>
Plain decoded(std::string_view bytes) {
  Plain value{};
  std::memcpy(&value, bytes.data(), std::min(sizeof value, bytes.size()));
  return value;
}

std::string_view after(std::string_view bytes, std::size_t length) {
  return bytes.substr(std::min(bytes.size(), (length + 3) & ~std::size_t{3}));
}

std::string_view attribute(std::string_view attributes, int type) {
  while (attributes.size() >= sizeof(nlattr)) {
    const auto header = decoded<nlattr>(attributes);
    if (header.nla_len < sizeof header) break;
    if (header.nla_type == type) return attributes.substr(sizeof header, header.nla_len - sizeof header);
    attributes = after(attributes, header.nla_len);
  }
  return {};
}

template <typename Entry, typename Request, typename Take>
void dump(std::uint16_t type, const Request& request, Take take) {
  const UniqueFd socket{::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG)};
  const struct {
    nlmsghdr header;
    Request body;
  } message{{sizeof message, type, NLM_F_REQUEST | NLM_F_DUMP, 0, 0}, request};
  if (::send(socket.get(), &message, sizeof message, 0) < 0) return;
  while (true) {
    const auto datagram = read_some(socket.get()).value_or("");
    if (datagram.empty()) return;
    for (std::string_view rest = datagram; !rest.empty();) {
      const auto header = decoded<nlmsghdr>(rest);
      if (header.nlmsg_type != type || header.nlmsg_len < sizeof header) return;
      const auto body = after(rest.substr(0, header.nlmsg_len), sizeof header);
      take(decoded<Entry>(body), after(body, sizeof(Entry)));
      rest = after(rest, header.nlmsg_len);
    }
  }
}

// An IPv4 peer reads the same whether its socket is IPv4 or dual.
std::string endpoint_text(int family, const void* address, int port) {
  std::array<char, INET6_ADDRSTRLEN> buffer{};
  std::string_view text = ::inet_ntop(family, address, buffer.data(), buffer.size());
  if (text.starts_with("::ffff:")) text.remove_prefix(7);
  return contains(text, ":") ? strf("[{}]:{}", text, port) : strf("{}:{}", text, port);
}

TcpSocket tcp_socket(const inet_diag_msg& entry, std::string_view attributes) {
  const auto info = decoded<tcp_info>(attribute(attributes, INET_DIAG_INFO));
  TcpSocket socket{
      .inode = entry.idiag_inode,
      .listening = entry.idiag_state == kListen,
      .local_port = ntohs(entry.id.idiag_sport),
      .remote_port = ntohs(entry.id.idiag_dport),
      .bytes = info.tcpi_bytes_acked + info.tcpi_bytes_received,
      .unanswered = info.tcpi_retransmits >= kManyRetransmits,
      .backlogged = info.tcpi_unacked > 1 && entry.idiag_wqueue >= kLongQueue,
      .awaits_answer = entry.idiag_rqueue > 0 ||
                       (entry.idiag_state == kEstablished && info.tcpi_bytes_received > 0 &&
                        (info.tcpi_bytes_acked == 0 || info.tcpi_last_data_recv < info.tcpi_last_data_sent)),
      .sent_bytes = info.tcpi_bytes_acked,
      .sending = std::chrono::microseconds{info.tcpi_busy_time}};
  const auto local = endpoint_text(entry.idiag_family, entry.id.idiag_src, socket.local_port);
  socket.remote = endpoint_text(entry.idiag_family, entry.id.idiag_dst, socket.remote_port);
  const auto ends = fingerprint(std::min(local, socket.remote), fingerprint(std::max(local, socket.remote)));
  socket.connection = connection_id(socket.local_port, socket.remote_port, ends);
  return socket;
}

}  // namespace

std::vector<TcpSocket> tcp_sockets() {
  std::vector<TcpSocket> sockets;
  // A dump walks the kernel's whole hash table. The older form of the request gets both IP versions in one walk.
  const inet_diag_req request{.idiag_ext = 1U << (INET_DIAG_INFO - 1), .idiag_states = ~(1U << kTimeWait)};
  dump<inet_diag_msg>(TCPDIAG_GETSOCK, request, [&](const inet_diag_msg& entry, std::string_view attributes) {
    sockets.push_back(tcp_socket(entry, attributes));
  });
  return sockets;
}

std::map<std::uint64_t, std::uint64_t> unix_socket_peers() {
  std::map<std::uint64_t, std::uint64_t> peers;
  const unix_diag_req request{
      .sdiag_family = AF_UNIX, .udiag_states = 1U << kEstablished, .udiag_show = UDIAG_SHOW_PEER};
  dump<unix_diag_msg>(SOCK_DIAG_BY_FAMILY, request, [&](const unix_diag_msg& entry, std::string_view attributes) {
    peers[entry.udiag_ino] = decoded<std::uint32_t>(attribute(attributes, UNIX_DIAG_PEER));
  });
  return peers;
}

}  // namespace rankwatch
