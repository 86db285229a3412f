// Recognises the launchers whose command lines rankwatch reads itself, under any of their names.
#pragma once

#include <optional>
#include <string>

#include "common/base/text.h"

namespace rankwatch {

struct Spelling {
  std::string kind;      // "torchrun", "mpirun" or "deepspeed"
  std::string launcher;  // such as "mpiexec" or "torch.distributed.launch"
  bool is_module = false;
  Strings head;   // the words that name it, such as "python -u -m torch.distributed.run"
  Strings words;  // those that follow
};

// Nothing unless the words begin with one of those launchers.
std::optional<Spelling> spelling_of(const Strings& words);

// The interpreter under which the launcher itself would run; python3 if the launcher is not installed.
// Throws Error if it is named by a path that does not exist.
std::string python_of(const Spelling& spelling, const std::string& search_path);

}  // namespace rankwatch
