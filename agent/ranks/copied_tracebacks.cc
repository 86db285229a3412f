#include "agent/ranks/copied_tracebacks.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLargestCopy = 128 << 10;
constexpr std::size_t kMostCopies = 128;
constexpr Millis kLongestKeeping = 10s;

}  // namespace

void CopiedTracebacks::add(Pid pid, int number, std::string_view piece) {
  const auto now = monotonic_now();
  std::erase_if(copies_, [&](const auto& entry) { return now - entry.second.since > kLongestKeeping; });
  if (copies_.size() >= kMostCopies && !copies_.contains(pid)) return;
  auto& copy = copies_.try_emplace(pid, Copy{.since = now}).first->second;
  copy.size += piece.size();
  if (copy.size <= kLargestCopy) copy.pieces[number] = piece;
}

std::string CopiedTracebacks::take(Pid pid) {
  std::string text;
  if (const auto copy = copies_.extract(pid)) {
    for (const auto& [number, piece] : copy.mapped().pieces) text += piece;
  }
  return text;
}

}  // namespace rankwatch
