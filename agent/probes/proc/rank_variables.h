// The variables in which launchers give their processes a number.
#pragma once

#include <optional>

#include "common/base/environment.h"
#include "common/base/ids.h"

namespace rankwatch {

struct NumberedBy {
  Rank rank = 0;
  int world_size = 0;  // 0 if no variable gives it
  int nesting = 0;     // of the launcher: srun may start mpirun, and either may start torchrun
  std::string job;     // the same for the ranks of one job, as far as their variables tell
};

// The innermost launcher's number among those that `variables` does not share with any of `inherited`.
std::optional<NumberedBy> number_in_variables(const Environment& variables,
                                              const std::vector<const Environment*>& inherited = {});

// Those that number_in_variables reads, and MASTER_PORT.
Environment numbering_variables(Environment variables);

// Each worker that torchrun starts has a value of its own.
constexpr auto kTorchrunWorkerVariable = "TORCHELASTIC_ERROR_FILE";

}  // namespace rankwatch
