// The ranks' flight recorders, lined up by group and sequence number.
#pragma once

#include "diagnostics/model/job_model.h"

namespace rankwatch {

class Collectives {
 public:
  // From a snapshot, which may be null, and from the dump files of ranks that have ended.
  Collectives(const JobModel& model, const Snapshot* snapshot);

  // The first call that the rank has begun and not finished, or null.
  [[nodiscard]] const Collective* pending(Rank rank) const;
  // The members of its group that have not begun that call. A rank that has never used the group is not known as one.
  [[nodiscard]] RankSet absent_from(const Collective& call) const;

  struct Side {
    RankSet ranks;
    Collective call;
  };
  // The first call on which members of a group disagree, the smallest side first. Empty if there is none.
  [[nodiscard]] std::vector<Side> first_mismatch() const;

 private:
  // In a large job, many ranks share one.
  struct List {
    const std::vector<Collective>* calls = nullptr;
    std::vector<Rank> ranks;
  };

  std::map<Rank, const std::vector<Collective>*> calls_;
  std::vector<List> lists_;
  std::map<std::string, std::map<std::size_t, std::int64_t>> reached_;  // by group and list
};

// "all_reduce #46", with its group unless that is the default one.
std::string name_collective(const Collective& call);

}  // namespace rankwatch
