// Enough of srun's grammar to find the commands in its command line, and to put `rankwatch watch` in front of them.
#pragma once

#include <optional>
#include <string>

#include "common/base/environment.h"

namespace rankwatch {

// How many further words belong to this option of srun or pyxis: 1 for `-lN`, and 0 for `-N2` or `--nodes=2`.
// Nothing if neither has such an option.
std::optional<int> values_of_srun(const std::string& word);

struct WatchedSrun {
  Strings command;
  std::string problem;  // why the tasks cannot be watched; the command is then as it was given
};

// `line` begins with srun. `watch` is the absolute path of rankwatch, and its arguments up to "--".
WatchedSrun watch_tasks(const Strings& line, const Strings& watch, const Environment& environment);

}  // namespace rankwatch
