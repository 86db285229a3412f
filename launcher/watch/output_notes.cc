#include "launcher/watch/output_notes.h"

#include <cstring>
#include <utility>

#include "diagnostics/import/parsers/nccl_log.h"
#include "diagnostics/knowledge/signatures.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLongestLine = 2048;
constexpr std::size_t kMostNotes = 16;  // of one rank

// Several times as fast as string_view's find, and all of a job's output passes here.
bool has(std::string_view text, std::string_view part) {
  return ::memmem(text.data(), text.size(), part.data(), part.size()) != nullptr;
}

}  // namespace

void OutputNotes::add(const Output& output, const std::function<void(const Event&)>& record) {
  auto& start = unfinished_[{output.rank, output.errors}];
  const std::string_view bytes = output.bytes;
  const auto first = bytes.find('\n');
  start += bytes.substr(0, std::min(first, kLongestLine - std::min(start.size(), kLongestLine)));
  if (first == std::string_view::npos) return;
  const auto last = bytes.rfind('\n');
  add_line(output.rank, std::exchange(start, bytes.substr(last + 1, kLongestLine)), record);
  const auto whole = bytes.substr(first, last - first);
  if (!has(whole, " NCCL ") && (output.rank != 0 || (!in_benchmark_ && !has(whole, " busbw ") && !has(whole, " Pid "))))
    return;
  for (const auto& line : split(whole, "\n")) add_line(output.rank, line, record);
}

void OutputNotes::add_line(Rank rank, std::string_view line, const std::function<void(const Event&)>& record) {
  if (rank == 0) {
    in_benchmark_ = (in_benchmark_ || has(line, " busbw ")) && !has(line, "Avg bus");
    // A looping benchmark prints rows without end.
    if (benchmark_.add(line) && (benchmark_.result.rows < 100 || !in_benchmark_)) record(benchmark_.result);
  }
  const auto said = has(line, " NCCL ") ? parse_nccl_line(line) : std::nullopt;
  if (!said) return;
  const NcclSaid note{.rank = rank,
                      .transport = said->uses_sockets ? "NET/Socket" : said->transport,
                      .warning = !said->warning.empty() && meaning_of(said->warning) ? said->warning : ""};
  const auto key = note.transport + note.warning;
  if (!key.empty() && told_[rank].size() < kMostNotes && told_[rank].insert(key).second) record(note);
}

}  // namespace rankwatch
