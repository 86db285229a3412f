// Compares the ranks' variables, and orders them by how much they say about why the culprits went another way.
#pragma once

#include "diagnostics/model/program/rank_variables.h"

namespace rankwatch {

struct ComparedVariable {
  struct Value {
    std::string text;
    RankSet ranks;
  };

  Frame place;  // where the shown rank is in the variable's function
  std::string name;
  std::vector<Value> values;  // the shown rank's first, then the most common
  bool sets_apart = false;    // the culprits from the other ranks
};

// The variables of the `shown` rank, which is one of the culprits if there are any. Those that set the culprits apart
// come first. The snapshot may be null.
std::vector<ComparedVariable> compare_variables(const JobModel& model, const Snapshot* snapshot, Rank shown,
                                                RankSet culprits);

// The ranks by the module that FSDP is gathering or reducing on them.
std::map<std::string, RankSet> fsdp_modules_in(const JobModel& model, const Snapshot& snapshot);

}  // namespace rankwatch
