// Decides whether a node's programs use MPI, and whether their ranks need PMIx or PMI-1 to find each other.
#pragma once

#include <string>
#include <vector>

#include "common/base/spawn.h"
#include "common/wire/messages.h"

namespace rankwatch {

struct MpiPlan {
  bool offers_pmi1 = false;
  std::string pmix_library;  // empty: PMIx is not offered
  bool needs_pmix = false;   // false if PMIx is only offered, to a script that may need it
  std::string alone;         // why each rank would be rank 0 of 1, if that is certain

  [[nodiscard]] bool offers_any() const { return offers_pmi1 || !pmix_library.empty(); }
};

// May wait on a dead file system.
MpiPlan plan_mpi(const std::vector<Program>& programs, MpiMode mode);

}  // namespace rankwatch
