#include "agent/ranks/nsys_reports.h"

#include <fcntl.h>

#include "agent/core/scratch.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::size_t kPiece = 256 << 10;

// On a busy node nsys 2025.3 sometimes loses its own daemon as it starts. Its program then dies, and nsys may exit with
// status 0. So a script under nsys writes the rank's status to a file, and a script around nsys exits with that. Both
// name themselves like nsys, so that they count as parts of the profiler.
constexpr auto kRunNsys = R"sh(printf nsys-outer > /proc/self/comm
"$@"; status=$?; [ -s "$0.status" ] && exit "$(< "$0.status")"
echo "nsys has ended without running this rank to its end" >&2; exit $((status ? status : 126)))sh";
constexpr auto kRunRank = R"(printf nsys-inner > /proc/self/comm
[ -e "$0.stopped" ] && exit; "$@"; status=$?; echo $status > "$0.status"; exit $status)";

}  // namespace

void NsysReports::wrap(Program& program, Rank rank, const std::string& nsys) {
  const auto stem = strf("{}/rank-{}", make_scratch(bootstrap_, Scratch::disk), rank);
  files_[rank] = stem + ".nsys-rep";
  stop_files_.push_back(stem + ".stopped");
  // Unlike dash, bash passes on variables of any name, such as exported functions. With -p it reads no start-up file.
  const auto bash = find_program("bash", variable_of(program.environment, "PATH") + ":/bin");
  if (bash.empty()) throw Error{"--nsys needs bash on this node"};
  // By default nsys waits for the rank's orphans, and ends the rank when a capture range ends.
  Strings words{bash, "-pc", kRunNsys, stem, nsys, "profile", "--output", stem, "--wait=primary", "--kill=none"};
  for (auto& option : split(variable_of(program.environment, "RANKWATCH_NSYS_OPTIONS"), " "))
    words.push_back(std::move(option));
  words.insert(words.end(), {bash, "-pc", kRunRank, stem});
  program.command.insert(program.command.begin(), words.begin(), words.end());
  program.environment.emplace("NSYS_TMPDIR", make_scratch(bootstrap_, Scratch::disk));
}

void NsysReports::forbid_starts() const {
  for (const auto& path : stop_files_) static_cast<void>(open_file(path, O_WRONLY | O_CREAT));
}

std::optional<Reply> NsysReports::next() {
  while (!files_.empty()) {
    const auto [rank, path] = *files_.begin();
    if (!open_) open_ = open_file(path, O_RDONLY);
    if (auto bytes = open_ ? read_some(open_.get(), kPiece).value_or("") : ""; !bytes.empty())
      return NsysPiece{rank, std::move(bytes)};
    files_.erase(rank);
    if (!std::exchange(open_, {}))
      return Observed{
          Warning{strf("nsys left no report of rank {}; if it was still writing one, raise --grace", rank)}};
  }
  return std::nullopt;
}

}  // namespace rankwatch
