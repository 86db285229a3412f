// PMI-1, by which MPICH's ranks find each other: lines on a socket that each rank inherits.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "agent/mpi/mpi_handlers.h"
#include "common/base/stream.h"

namespace rankwatch {

class Pmi1Server {
 public:
  Pmi1Server(EventLoop& loop, const Start& order, MpiHandlers handlers);

  // Returns the rank's end of the socket.
  UniqueFd connect(const RankOrder& rank);
  void on(const Gathered& order);

 private:
  struct Client {
    int role = 0;
    UniqueFd socket;
    std::unique_ptr<StreamWriter> writer;
    std::string unfinished;
    Subscription reading;
  };

  // Returns the answer to a request; empty if the answer comes later, or never.
  std::string answer(Rank rank, const std::string& line);

  EventLoop& loop_;
  MpiHandlers handlers_;
  std::size_t world_size_;
  std::size_t local_size_;
  std::map<Rank, Client> clients_;
  std::map<std::string, std::string> values_;
  std::string news_;  // since the last barrier
  RankSet in_barrier_;
};

// The ranks' nodes, as blocks of (first node, nodes, ranks on each).
std::string process_mapping(const std::vector<Node>& node_of_rank);

}  // namespace rankwatch
