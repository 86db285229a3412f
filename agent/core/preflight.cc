#include "agent/core/preflight.h"

#include <sys/stat.h>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

std::string within(const std::string& directory, const std::string& path) {
  return path.starts_with('/') ? path : directory + "/" + path;
}

bool is_directory(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

std::string first_line_of(const std::string& path) {
  const auto start = read_file(path, 256).value_or("");
  return start.substr(0, start.find('\n'));
}

// Finds the script only in simple commands, where it cannot be an option's value: `python train.py`, `python -u
// train.py`, `bash run.sh`.
std::string script_of(const Strings& command) {
  const auto name = base_name(command.front());
  if (!name.starts_with("python") && !is_one_of(name, {"bash", "sh"})) return {};
  for (auto word = command.begin() + 1; word != command.end(); ++word) {
    if (is_one_of(*word, {"-u", "-B", "-O", "-e", "-x"})) continue;
    return !word->starts_with('-') && word->ends_with(name.starts_with("python") ? ".py" : ".sh") ? *word : "";
  }
  return {};
}

std::optional<StartFailed> check_interpreter(const std::string& path, const std::string& directory,
                                             const std::string& search_path) {
  const auto line = first_line_of(path);
  const auto words = line.starts_with("#!") ? split(line.substr(2), " \t") : Strings{};
  if (words.empty()) return std::nullopt;
  const bool through_env = base_name(words[0]) == "env" && words.size() == 2 && !words[1].starts_with('-');
  const auto& interpreter = words[through_env ? 1 : 0];
  if (!find_program(interpreter, search_path, directory).empty()) return std::nullopt;
  return StartFailed{.what = strf("{} needs the interpreter {}, which is not there", path, trim(interpreter)),
                     .hint = interpreter.ends_with('\r') ? "the script has Windows line ends: convert it with dos2unix"
                                                         : "install it, or change the script's first line",
                     .exit_status = kExitCannotRun};
}

}  // namespace

std::optional<StartFailed> check_command(const Strings& command, const std::string& directory,
                                         const Environment& environment) {
  if (::access((directory + "/.").c_str(), X_OK) != 0) {
    return StartFailed{
        .what = strf("cannot enter the working directory {}: {}", directory, errno_text()),
        .hint = "create it there, start from a directory that all nodes share, or name one with --chdir"};
  }
  const auto& name = command.front();
  const auto search_path = variable_of(environment, "PATH");
  const auto path = find_program(name, search_path, directory);
  if (path.empty()) {
    const bool is_here = !contains(name, "/") && file_exists(within(directory, name));
    return StartFailed{.what = "command not found: " + name,
                       .hint = is_here ? strf("it is in the working directory: write ./{}", name)
                               : contains(name, "/")
                                   ? "copy it there, or put it on a file system that all nodes share"
                                   : strf("install it there, or give its full path (PATH is {})", search_path),
                       .exit_status = kExitNotFound};
  }
  if (is_directory(path) || ::access(path.c_str(), X_OK) != 0) {
    return StartFailed{
        .what = strf("cannot run {}: {}", path, is_directory(path) ? "it is a directory" : "it is not executable"),
        .hint = is_directory(path) ? "name a program"
                                   : strf("run `chmod +x {}`, or put its interpreter in front", shell_quoted(path)),
        .exit_status = kExitCannotRun};
  }
  // A shell also looks for its script in PATH.
  const auto script = script_of(command);
  if (!script.empty() && !file_exists(within(directory, script)) &&
      find_program(script, search_path, directory).empty()) {
    return StartFailed{.what = strf("script not found: {}", within(directory, script)),
                       .hint = "copy it there, or put it on a file system that all nodes share",
                       .exit_status = kExitNotFound};
  }
  return check_interpreter(path, directory, search_path);
}

Strings resolve_command(Strings command, const std::string& directory, const Environment& environment) {
  const auto path = find_program(command.front(), variable_of(environment, "PATH"), directory);
  if (path.empty()) return command;
  command.front() = path;
  const auto start = read_file(path, 256);
  if (start && !start->starts_with("#!") && start->find('\0') == std::string::npos)
    command.insert(command.begin(), "/bin/sh");
  return command;
}

}  // namespace rankwatch
