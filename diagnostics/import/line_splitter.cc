#include "diagnostics/import/line_splitter.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "common/base/encodings.h"

namespace rankwatch {

LineSplitter::Encoding LineSplitter::encoding_of(std::string_view start) {
  if (start.starts_with("\xFF\xFE")) return Encoding::little_endian;
  if (start.starts_with("\xFE\xFF")) return Encoding::big_endian;
  // Without a mark, Latin text in UTF-16 has a null in every second place.
  start = start.substr(0, 512);
  std::array<std::size_t, 2> nulls{};
  for (std::size_t at = 0; at < start.size(); ++at) nulls.at(at % 2) += start[at] == '\0' ? 1 : 0;
  if (nulls[1] > start.size() / 3 && nulls[0] < start.size() / 16) return Encoding::little_endian;
  return nulls[0] > start.size() / 3 && nulls[1] < start.size() / 16 ? Encoding::big_endian : Encoding::bytes;
}

// A log on a network file system may have runs of nulls, so those do not count.
bool LineSplitter::is_text(std::string_view start) {
  if (encoding_of(start) != Encoding::bytes) return true;
  start = start.substr(0, 8192);
  const auto nulls = std::count(start.begin(), start.end(), '\0');
  const auto controls = std::count_if(start.begin(), start.end(), [](unsigned char byte) {
    return byte > 0 && byte < ' ' && byte != 0x1B && (byte < 7 || byte > 13);
  });
  return !start.starts_with(
             "\x7f"
             "ELF") &&
         nulls < std::ssize(start) && controls * 25 <= std::ssize(start) - nulls;
}

void LineSplitter::add(std::string_view bytes) {
  if (encoding_ == Encoding::unknown) encoding_ = encoding_of(bytes);
  if (encoding_ == Encoding::bytes) return split(bytes);
  odd_bytes_ += bytes;
  split(take_utf16(odd_bytes_, encoding_ == Encoding::little_endian));
}

void LineSplitter::hold(std::string_view part) {
  unfinished_ += part;
  if (unfinished_.size() > kLongestLine)
    unfinished_.replace(kLongestLine / 2, unfinished_.size() - kLongestLine + 5, " ... ");
}

void LineSplitter::emit(std::string_view line) {
  if (unfinished_.empty() && line.size() <= kLongestLine) return on_line_(line, redraws_);
  hold(line);
  on_line_(unfinished_, redraws_);
  unfinished_.clear();
}

void LineSplitter::split(std::string_view text) {
  constexpr auto kNone = std::string_view::npos;
  std::size_t newline = text.find('\n');
  std::size_t carriage = text.find('\r');
  std::size_t at = 0;
  while (newline != kNone || carriage != kNone) {
    const auto end = std::min(newline, carriage);
    const bool is_return = end == carriage;
    const bool has_text = end > at || !unfinished_.empty();
    if (has_text || (!is_return && !redraws_)) emit(text.substr(at, end - at));
    // A progress bar starts its line with a carriage return, and that line counts like any other.
    redraws_ = is_return && (redraws_ || has_text);
    at = end + 1;
    (is_return ? carriage : newline) = text.find(is_return ? '\r' : '\n', at);
  }
  hold(text.substr(at));
}

void LineSplitter::finish() {
  if (!unfinished_.empty()) emit({});
}

}  // namespace rankwatch
