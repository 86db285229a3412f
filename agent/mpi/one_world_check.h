// Notices copies of an MPI program that never found each other. Each then runs alone as rank 0 of 1, and may well
// exit with status 0, so nothing else would tell the user.
#pragma once

#include <optional>

#include "agent/mpi/wire_up.h"

namespace rankwatch {

class OneWorldCheck {
 public:
  // `mpi_users` are the ranks that the preloaded library has seen use MPI.
  OneWorldCheck(const RankSet& mpi_users, const WireUp& wire_up) : mpi_users_{mpi_users}, wire_up_{wire_up} {}

  void prepare(const Prepare& order) { is_wanted_ = order.wants_one_world; }

  // For a rank that has ended: a failure if it used MPI and never spoke to our PMI or PMIx server.
  [[nodiscard]] std::optional<StartFailed> failure_of(Rank rank) const {
    if (!is_wanted_ || !mpi_users_.contains(rank) || wire_up_.has_heard_from(rank)) return std::nullopt;
    return StartFailed{
        .what = "the job used MPI, and each rank was rank 0 of 1",
        .hint = "give --mpi pmix for Open MPI, with a libpmix.so.2 in LD_LIBRARY_PATH, or --mpi pmi1 for MPICH"};
  }

 private:
  const RankSet& mpi_users_;
  const WireUp& wire_up_;
  bool is_wanted_ = false;
};

}  // namespace rankwatch
