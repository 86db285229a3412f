// The sockets of this network namespace, through sock_diag(7). It needs no privilege; without it the tables are empty.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/base/fingerprint.h"

namespace rankwatch {

struct TcpSocket {
  std::uint64_t inode = 0;  // 0 until it has been accepted
  bool listening = false;
  Fingerprint connection = 0;  // the same at both ends
  int local_port = 0;
  int remote_port = 0;
  std::string remote;       // address and port
  std::uint64_t bytes = 0;  // delivered so far, both ways
  bool unanswered = false;  // the same data has been sent again and again
  bool backlogged = false;  // data waits for the network, not for its reader
  // A listener has clients that it has not accepted. On any other, the other end has spoken last.
  bool awaits_answer = false;
  std::uint64_t sent_bytes = 0;
  std::chrono::microseconds sending{};  // for which it has had data under way
};

std::vector<TcpSocket> tcp_sockets();
// From the inode of each connected Unix socket to that of its other end.
std::map<std::uint64_t, std::uint64_t> unix_socket_peers();

}  // namespace rankwatch
