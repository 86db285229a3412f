// Programs that start a job in their own way, such as accelerate and srun. They run unchanged, with `rankwatch watch`
// put where the ranks are its descendants. Nothing here starts a process.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "common/base/environment.h"

namespace rankwatch {

// How many values an option takes, by its name with its dashes; nothing if there is no such option.
using ValuesOfOption = std::function<std::optional<int>(const std::string&)>;

struct Invocation {
  std::string program;  // the absolute path of rankwatch
  Environment environment;
  ValuesOfOption values_of_run;
  ValuesOfOption values_of_watch;
};

// A command line to execute in place of ours.
struct Replacement {
  Strings command;
  Strings notes;
  bool passes_secret = false;  // the command gives its variables to every copy of `watch`
  bool dry_run = false;
  bool as_json = false;
};

// `words` are the arguments of rankwatch. Nothing if rankwatch is to deal with them itself.
// Throws Error if they would start a job several times over.
std::optional<Replacement> replacement_for(const Strings& words, const Invocation& invocation);

// The command under `watch`. Nothing if it is not installed, or if `watch` lacks one of our options.
std::optional<Replacement> replacement_for(const Strings& ours, const Strings& command, const Invocation& invocation);

// The number of tasks of the srun or mpirun that started this process; 1 if none did, or in an interactive shell.
int tasks_around(const Environment& environment);

}  // namespace rankwatch
