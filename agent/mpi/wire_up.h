// Lets a node's MPI ranks find their peers, in the ways that its plan names.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "agent/mpi/mpi_plan.h"
#include "agent/mpi/pmi1_server.h"
#include "agent/observe/probe_process.h"
#include "agent/ranks/ranks.h"

namespace rankwatch {

class WireUp {
 public:
  struct Handlers {
    std::function<void(const Reply&)> send;
    std::function<void(Rank, int code)> on_abort;
  };

  WireUp(EventLoop& loop, Children& children, const Bootstrap& bootstrap, std::string bundle, Handlers handlers)
      : loop_{loop},
        children_{children},
        bootstrap_{bootstrap},
        bundle_{std::move(bundle)},
        handlers_{std::move(handlers)} {}

  // Calls `start` with the ranks' programs once MPI's variables are added. If the wire-up fails, it never does.
  void prepare(const MpiPlan& plan, const Start& order, std::vector<RankProgram> ranks,
               std::function<void(const std::vector<RankProgram>&)> start);
  void on(const Gathered& order);
  void stop();

  [[nodiscard]] bool has_heard_from(Rank rank) const { return connected_.contains(rank); }

 private:
  void start_pmix(const MpiPlan& plan, const Start& order);
  void hear(const std::string& frame);
  void go_on_without_pmix(const std::string& why);
  void start_ranks();

  EventLoop& loop_;
  Children& children_;
  const Bootstrap& bootstrap_;
  std::string bundle_;
  Handlers handlers_;
  std::optional<Pmi1Server> pmi1_;
  std::optional<ProbeProcess> pmix_;
  bool needs_pmix_ = false;
  std::vector<RankProgram> ranks_;
  std::vector<UniqueFd> their_sockets_;
  std::function<void(const std::vector<RankProgram>&)> start_;
  RankSet connected_;
  Subscription deadline_;
};

}  // namespace rankwatch
