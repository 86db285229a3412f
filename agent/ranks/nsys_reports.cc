#include "agent/ranks/nsys_reports.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/core/scratch.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::size_t kPiece = 256 << 10;

// The end of nsys says little about its program. It leaves the program running when a capture range ends. On a busy
// node, version 2025.3 sometimes loses its own daemon and the program with it, and still exits with status 0.
// So a script under nsys writes the rank's status to a named pipe, and a script around nsys waits for it there. Both
// name themselves like nsys, so that they count as parts of the profiler.
constexpr auto kRunNsys = R"(printf nsys-outer > /proc/self/comm
exec {both}<> "$0.status" {pipe}< "$0.status" {both}>&-
"$@" {pipe}<&-; status=$?
read -u $pipe own && exit $own
echo "nsys has ended without running this rank to its end" >&2; exit $((status ? status : 126)))";
constexpr auto kRunRank = R"(printf nsys-inner > /proc/self/comm
[ -e "$0.stopped" ] && exit
exec {pipe}<> "$0.status"
"$@" {pipe}>&-; status=$?
echo $status >&$pipe; exit $status)";

}  // namespace

void NsysReports::wrap(Program& program, Rank rank, const std::string& nsys) {
  const auto stem = strf("{}/rank-{}", make_scratch(bootstrap_, Scratch::disk), rank);
  stems_[rank] = stem;
  // An earlier attempt that was killed may have left these.
  for (const auto* ending : {".status", ".stopped"}) ::unlink((stem + ending).c_str());
  if (::mkfifo((stem + ".status").c_str(), S_IRUSR | S_IWUSR) != 0) throw os_error("cannot make a pipe for nsys");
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
  for (const auto& [rank, stem] : stems_) static_cast<void>(open_file(stem + ".stopped", O_WRONLY | O_CREAT));
}

std::optional<Reply> NsysReports::next() {
  while (!stems_.empty()) {
    const auto [rank, stem] = *stems_.begin();
    if (!open_) open_ = open_file(stem + ".nsys-rep", O_RDONLY);
    if (auto bytes = open_ ? read_some(open_.get(), kPiece).value_or("") : ""; !bytes.empty())
      return NsysPiece{rank, std::move(bytes)};
    stems_.erase(rank);
    if (!std::exchange(open_, {}))
      return Observed{
          Warning{strf("nsys left no report of rank {}; if it was still writing one, raise --grace", rank)}};
  }
  return std::nullopt;
}

}  // namespace rankwatch
