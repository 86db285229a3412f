#include "launcher/dialects/spelling.h"

#include <algorithm>

#include "common/base/environment.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

// The place of the module's name in `python [OPTIONS] -m MODULE`, or 0 for any other command.
std::size_t place_of_module(const Strings& words) {
  if (!base_name(words.front()).starts_with("python")) return 0;
  for (std::size_t at = 1; at + 1 < words.size() && words[at].starts_with('-') && words[at] != "-c"; ++at) {
    if (is_one_of(words[at], {"-m", "-um"})) return at + 1;
    if (is_one_of(words[at], {"-W", "-X"})) ++at;
  }
  return 0;
}

// A script names its interpreter in its first line. Where that line would be too long or have a space, pip and conda
// write a shell script, whose second line is: '''exec' /path/to/python "$0" "$@"
std::string interpreter_in(const std::string& script) {
  constexpr std::string_view kExec = "'''exec' ";
  const auto lines = split(script, "\r\n");
  if (lines.size() > 1 && lines[1].starts_with(kExec) && contains(lines[1], " \"$0\"")) {
    const auto pieces = split(lines[1].substr(kExec.size(), lines[1].rfind(" \"$0\"") - kExec.size()), "\"'");
    return pieces.size() == 1 ? pieces.front() : "";
  }
  const auto words = split(lines.front(), "#! \t");
  if (words.empty()) return {};
  return base_name(words.front()) == "env" ? words.back() : words.front();
}

}  // namespace

std::optional<Spelling> spelling_of(const Strings& words) {
  if (words.empty()) return std::nullopt;
  const auto at = place_of_module(words);
  const auto end = words.begin() + static_cast<std::ptrdiff_t>(at) + 1;
  Spelling spelling{.launcher = at > 0 ? words[at] : std::string{base_name(words.front())},
                    .is_module = at > 0,
                    .head = {words.begin(), end},
                    .words = {end, words.end()}};
  const auto& name = spelling.launcher;
  if (is_one_of(name, {"torchrun", "torch.distributed.run", "torch.distributed.launch"})) spelling.kind = "torchrun";
  if (is_one_of(name, {"deepspeed", "deepspeed.launcher.runner"})) spelling.kind = "deepspeed";
  if (starts_with_any(name, {"mpirun", "mpiexec"})) spelling.kind = "mpirun";
  return spelling.kind.empty() ? std::nullopt : std::optional{spelling};
}

std::string python_of(const Spelling& spelling, const std::string& search_path) {
  const auto& written = spelling.head.front();
  if (spelling.is_module) return written;
  const auto path = find_program(written, search_path);
  if (path.empty() && contains(written, "/")) throw Error{strf("there is no {}", printable(written))};
  const auto script = read_file(path, 4096).value_or("");
  if (!script.starts_with("#!")) return "python3";
  if (auto named = interpreter_in(script);
      base_name(named).starts_with("python") && !find_program(named, search_path).empty())
    return named;
  // A shim, or a script that works its interpreter out, has it in the same folder.
  const auto beside = path.substr(0, path.rfind('/')) + "/python";
  return file_exists(beside) ? absolute_path(beside) : "python3";
}

}  // namespace rankwatch
