#include "agent/ranks/nsys_reports.h"

#include <fcntl.h>

#include "agent/core/scratch.h"
#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::size_t kPiece = 256 << 10;

}  // namespace

void NsysReports::wrap(Program& program, Rank rank, const std::string& nsys) {
  const auto stem = strf("{}/rank-{}", make_scratch(bootstrap_, Scratch::disk), rank);
  files_[rank] = stem + ".nsys-rep";
  // By default nsys waits for the rank's orphans, and ends the rank when a capture range ends.
  Strings words{nsys, "profile", "--output", stem, "--wait=primary", "--kill=none"};
  for (auto& option : split(variable_of(program.environment, "RANKWATCH_NSYS_OPTIONS"), " "))
    words.push_back(std::move(option));
  program.command.insert(program.command.begin(), words.begin(), words.end());
  program.environment.emplace("NSYS_TMPDIR", make_scratch(bootstrap_, Scratch::disk));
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
          Warning{strf("nsys left no report of rank {}; a longer --grace gives it time to write one", rank)}};
  }
  return std::nullopt;
}

}  // namespace rankwatch
