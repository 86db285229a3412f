// torchrun's, mpirun's and DeepSpeed's command lines, in our terms. docs/launchers.md lists what is honoured.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "common/base/error.h"
#include "launcher/cli/arguments.h"
#include "launcher/dialects/flags.h"
#include "launcher/dialects/spelling.h"

namespace rankwatch {

struct Translator {
  Spelling spelling;
  ValuesOfOption values_of_ours;
  // Reads options of `run`.
  std::function<RunArguments(const Strings&)> read_ours;
};

// A line that torchrun itself could run under `watch`, though rankwatch cannot take its place.
struct NeedsTorchrun : Error {
  NeedsTorchrun(const Error& error, Strings our_options, Strings its_command)
      : Error{error}, ours{std::move(our_options)}, command{std::move(its_command)} {}

  Strings ours;
  Strings command;
};

// These throw Error.
RunArguments from_torchrun(const Translator& translator);
RunArguments from_mpirun(const Translator& translator);
RunArguments from_deepspeed(const Translator& translator);

std::span<const Flag> torchrun_flags();
std::span<const Flag> mpirun_flags();
std::span<const Flag> deepspeed_flags();

}  // namespace rankwatch
