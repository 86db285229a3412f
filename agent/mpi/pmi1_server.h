// PMI-1, by which MPICH's ranks find each other: lines on a socket that each rank inherits.
// A rank may ask for PMI-2 in its first line, and that is then spoken on the same socket.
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
    bool speaks_pmi2 = false;
    std::vector<Environment> unanswered;  // its requests of PMI-2 that wait for other ranks
  };

  void hear(Rank rank, std::string_view bytes);
  void put(const std::string& key, const std::string& value);
  void enter_barrier(Rank rank);
  // Nothing if the answer comes later, or never.
  std::optional<Environment> answer_pmi2(Rank rank, Environment request);
  void reply(Client& client, const Environment& request, Environment fields);
  // Answers the waiting requests for which `answer_of` has an answer.
  void reply_later(const std::function<std::optional<Environment>(const Environment&)>& answer_of);
  // Returns the answer to a request of PMI-1; empty if the answer comes later, or never.
  std::string answer(Rank rank, const std::string& line);

  EventLoop& loop_;
  MpiHandlers handlers_;
  std::size_t world_size_;
  std::size_t local_size_;
  std::map<Rank, Client> clients_;
  std::map<std::string, std::string> values_;
  Environment node_values_;  // PMI-2's, which stay on this node
  std::string news_;         // since the last barrier, as a frame for each key and one for its value
  RankSet in_barrier_;
};

// The ranks' nodes, as blocks of (first node, nodes, ranks on each).
std::string process_mapping(const std::vector<Node>& node_of_rank);

}  // namespace rankwatch
