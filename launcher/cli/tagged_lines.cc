#include "launcher/cli/tagged_lines.h"

#include <utility>

#include "common/base/strf.h"
#include "common/base/text.h"

namespace rankwatch {
namespace {

constexpr Millis kBarInterval = 1s;
constexpr std::size_t kLongestLine = 16 << 20;

// Bars that are stacked move the cursor up, into other ranks' lines.
std::string without_cursor_moves(std::string_view line) {
  constexpr std::string_view kUp = "\x1b[A";
  std::string kept;
  for (std::size_t at = 0; (at = line.find(kUp)) != std::string::npos; line.remove_prefix(at + kUp.size()))
    kept += line.substr(0, at);
  return kept.append(line);
}

}  // namespace

void TaggedLines::end_line(std::string& text, Source& source) {
  if (!source.is_bar) {
    text.append(source.tag).append(source.line) += '\n';
  } else if (const auto line = without_cursor_moves(source.line); line != source.shown && !trim(line).empty()) {
    text.append(source.tag).append(line) += '\n';
  }
  source.line.clear();
  source.shown.clear();
  source.returned = source.is_bar = false;
}

void TaggedLines::add(std::string& text, Rank rank, const std::string& host, std::string_view bytes, Millis now) {
  auto& source = sources_[rank];
  if (source.tag.empty()) source.tag = strf("[{}:{}] ", host, rank);
  if (bytes.empty() && !source.line.empty()) end_line(text, source);
  const bool has_returns = contains(bytes, "\r");
  while (!bytes.empty()) {
    const auto piece = bytes.substr(0, has_returns ? bytes.find_first_of("\r\n") : bytes.find('\n'));
    if (!has_returns && piece.size() < bytes.size() && source.line.empty() && !source.is_bar && !source.returned) {
      text.append(source.tag).append(bytes.substr(0, piece.size() + 1));  // the usual line, whole and plain
      bytes.remove_prefix(piece.size() + 1);
      continue;
    }
    if (!piece.empty() && std::exchange(source.returned, false)) {
      source.line.clear();
      source.is_bar = true;
    }
    source.line += piece;
    const char end = piece.size() < bytes.size() ? bytes[piece.size()] : '\0';
    bytes.remove_prefix(std::min(bytes.size(), piece.size() + 1));
    if (end == '\r') source.returned = true;
    if (end == '\n' || source.line.size() >= kLongestLine) end_line(text, source);
  }
  if ((!source.is_bar && !source.returned) || (source.shown_at && now - *source.shown_at < kBarInterval)) return;
  if (auto line = without_cursor_moves(source.line); line != source.shown && !trim(line).empty()) {
    text.append(source.tag).append(line) += '\n';
    source.is_bar = true;
    source.shown = std::move(line);
    source.shown_at = now;
  }
}

}  // namespace rankwatch
