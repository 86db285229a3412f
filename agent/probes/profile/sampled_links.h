// Finds the TCP connections on which data waits for the network during a profile, and the rates that they reach.
#pragma once

#include <set>

#include "agent/probes/proc/socket_table.h"
#include "common/records/stacks.h"

namespace rankwatch {

class SampledLinks {
 public:
  explicit SampledLinks(Pid pid);

  void look_at(const std::vector<TcpSocket>& sockets);
  void add_to(Profile& profile) const;

 private:
  struct Connection {
    TcpSocket first;
    TcpSocket last;
    int backlogs = 0;
  };

  std::set<std::uint64_t> inodes_;
  std::map<Fingerprint, Connection> connections_;
  int looks_ = 0;
};

}  // namespace rankwatch
