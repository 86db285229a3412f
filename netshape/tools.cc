#include "netshape/tools.h"

#include <poll.h>
#include <sys/wait.h>

#include <csignal>

#include "common/base/duration.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/spawn.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr Millis kDeadline = 20s;
constexpr auto kSystemPath = "/usr/sbin:/sbin:/usr/bin:/bin";

struct Outcome {
  bool ok = false;
  std::string output;
};

std::string path_of(const std::string& tool) {
  auto path = find_program(tool, strf("{}:{}", kSystemPath, own_variable("PATH")));
  if (path.empty()) throw Error{tool + " is not installed", "install iproute2"};
  return path;
}

Outcome run(const Strings& command, const std::string& input) {
  const auto source = memory_file(input);
  auto pipe = make_pipe();
  const pid_t pid = spawn({.command = command,
                           .environment = {{"PATH", kSystemPath}, {"LC_ALL", "C"}},
                           .input = source.get(),
                           .output = pipe.write_end.get(),
                           .errors = pipe.write_end.get()});
  pipe.write_end.reset();
  Outcome outcome;
  for (const auto deadline = monotonic_now() + kDeadline;;) {
    pollfd readable{.fd = pipe.read_end.get(), .events = POLLIN};
    if (::poll(&readable, 1, static_cast<int>(std::max(deadline - monotonic_now(), 0ms).count())) == 0) {
      ::kill(pid, SIGKILL);
      throw Error{strf("{} did not finish in {}", command.front(), format_duration(kDeadline))};
    }
    const auto bytes = read_some(pipe.read_end.get());
    if (bytes && bytes->empty()) break;
    outcome.output += bytes.value_or("");
  }
  int status = 0;
  outcome.ok = ::waitpid(pid, &status, 0) == pid && status == 0;
  return outcome;
}

// A batch ends with "Command failed -:3".
Error failure_of(const std::string& tool, const Strings& lines, const std::string& output) {
  auto said = split(printable(output), "\n");
  const auto number =
      said.empty() ? std::nullopt : parse_number<std::size_t>(said.back().substr(said.back().rfind(':') + 1));
  const bool names_line = number >= 1 && number <= lines.size();
  const auto line = names_line ? lines[number.value_or(1) - 1] : "";
  if (names_line) said.pop_back();
  if (contains_any(output, {"is unknown", "not found", "Unknown device type", "Failed to load", "not supported"})) {
    for (const auto& [word, module] : {std::pair{" netem ", "sch_netem"},
                                       {" type ifb", "ifb"},
                                       {" htb ", "sch_htb"},
                                       {" clsact", "sch_ingress"},
                                       {" u32 ", "cls_u32 or act_mirred"}}) {
      if (contains(line, word))
        return Error{strf("its kernel lacks the module {}", module),
                     "install the kernel's extra modules there, or load it with modprobe"};
    }
  }
  return Error{strf("`{} {}` failed: {}", tool, line, shortened(join(said, "; "), 300))};
}

}  // namespace

std::string own_user_name() {
  const auto name = own_variable("USER");
  return name.empty() || contains_any(name, {"/", " ", "\"", "'", "#", "\n", "\\"}) ? std::to_string(::getuid()) : name;
}

std::string Tools::show(const std::string& tool, const Strings& arguments) {
  Strings command{path_of(tool)};
  command.insert(command.end(), arguments.begin(), arguments.end());
  const auto outcome = run(command, "");
  // A device may go between two questions.
  if (outcome.ok || contains(outcome.output, "Cannot find device")) return outcome.ok ? outcome.output : "";
  throw failure_of(tool, {}, outcome.output);
}

void Tools::change(const std::string& tool, const Strings& lines) {
  if (lines.empty()) return;
  const auto input = join(lines, "\n") + "\n";
  const Strings command{path_of(tool), "-batch", "-"};
  auto outcome = through_sudo_ ? Outcome{} : run(command, input);
  if (through_sudo_ || contains(outcome.output, "Operation not permitted")) {
    through_sudo_ = true;
    const auto sudo = find_program("sudo", kSystemPath);
    if (!sudo.empty()) outcome = run({sudo, "-n", command[0], command[1], command[2]}, input);
    if (!outcome.ok && (sudo.empty() || !contains(outcome.output, "Command failed") ||
                        contains(outcome.output, "Operation not permitted"))) {
      throw Error{"shaping needs root, CAP_NET_ADMIN, or sudo without a password for tc and ip",
                  strf("add this line to its sudoers: {} ALL=(root) NOPASSWD: {}, {}", own_user_name(), path_of("tc"),
                       path_of("ip"))};
    }
  }
  if (!outcome.ok) throw failure_of(tool, lines, outcome.output);
}

}  // namespace rankwatch
