// What the processes of a node's ranks have in common: pipes, Unix sockets and memory.
#pragma once

#include <map>
#include <set>

#include "agent/probes/capture.h"
#include "agent/probes/native/memory.h"
#include "agent/probes/proc/socket_table.h"

namespace rankwatch {

class Sharing {
 public:
  explicit Sharing(const Capture& capture);

  [[nodiscard]] std::optional<Rank> rank_of(Pid pid) const;
  // What a descriptor refers to; empty if it is not open.
  [[nodiscard]] std::string target_of(Pid pid, int fd) const;
  [[nodiscard]] const TcpSocket* tcp_socket(std::string_view target) const;
  // Whether a client of this listener waits for an answer.
  [[nodiscard]] bool has_request(const TcpSocket& listener) const;
  // The processes that hold a pipe, the other end of a Unix socket, or a named pipe.
  [[nodiscard]] std::set<Pid> other_ends(const std::string& target) const;
  [[nodiscard]] std::set<Pid> sharers(const Mapping& mapping) const;
  [[nodiscard]] const Mappings& mappings(Pid pid) const { return mappings_.at(pid); }
  // The content of the memory that `rank` shares with other ranks. Each part counts for the first rank that is asked.
  std::optional<Fingerprint> shared_content(const RankCapture& rank);
  [[nodiscard]] std::string written_file(Pid pid) const;

  void add_unanswered(Pid pid, std::vector<Fingerprint>& connections) const;

 private:
  std::map<Pid, Rank> ranks_;
  std::map<int, std::map<int, std::string>> files_;
  std::map<int, Mappings> mappings_;
  std::map<std::string, std::set<Pid>> holders_;  // by target, and by mapped file
  std::map<std::uint64_t, TcpSocket> tcp_;
  std::map<std::uint64_t, std::uint64_t> unix_peers_;
  std::set<std::string> hashed_;
};

}  // namespace rankwatch
