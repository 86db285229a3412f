// torchrun's, mpirun's and DeepSpeed's command lines, in our terms. docs/launchers.md lists what is honoured.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "launcher/cli/arguments.h"
#include "launcher/dialects/flags.h"

namespace rankwatch {

struct Translator {
  // As the user wrote them: `launcher` is such as "mpiexec" or "torch.distributed.launch", and `words` follow it.
  std::string launcher;
  Strings words;
  std::string python;  // if the user named one
  std::function<std::optional<int>(const std::string&)> values_of_ours;
  // Reads options of `run`.
  std::function<RunArguments(const Strings&)> read_ours;
};

// These throw Error.
RunArguments from_torchrun(const Translator& translator);
RunArguments from_mpirun(const Translator& translator);
RunArguments from_deepspeed(const Translator& translator);

std::span<const Flag> torchrun_flags();
std::span<const Flag> mpirun_flags();
std::span<const Flag> deepspeed_flags();

}  // namespace rankwatch
