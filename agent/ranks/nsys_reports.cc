#include "agent/ranks/nsys_reports.h"

#include <fcntl.h>

#include "agent/core/scratch.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::size_t kPiece = 256 << 10;

// On a busy node nsys 2025.3 sometimes loses its own daemon as it starts. It then kills its program, or never starts
// it, and may exit with status 0. So a script around nsys and a script under it keep track of the rank in two files,
// whose names start with $0. Both scripts name themselves like nsys, so that they count as parts of the profiler.
constexpr auto kRunNsys = R"(printf nsys-outer > /proc/self/comm
for _ in 1 2 3; do "$@"; status=$?; [ -e "$0.started" ] && break; done
[ -e "$0.ended" ] && exit $status
echo "nsys has ended without running this rank to its end" >&2; exit $((status ? status : 126)))";
// The pause lets nsys fail while it can still be run again. With -C, a rank starts at most once.
constexpr auto kRunRank = R"(printf nsys-inner > /proc/self/comm
sleep 1; set -C; { : > "$0.started"; } 2> /dev/null || exit
"$@"; status=$?; : > "$0.ended"; exit $status)";

}  // namespace

void NsysReports::wrap(Program& program, Rank rank, const std::string& nsys) {
  const auto stem = strf("{}/rank-{}", make_scratch(bootstrap_, Scratch::disk), rank);
  files_[rank] = stem + ".nsys-rep";
  start_marks_.push_back(stem + ".started");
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
  for (const auto& path : start_marks_) static_cast<void>(open_file(path, O_WRONLY | O_CREAT));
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
