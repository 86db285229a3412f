#include "agent/probes/python/python_lines.h"

#include <climits>
#include <cstdint>

namespace rankwatch {
namespace {

// Up to 3.10: pairs of a step in the bytecode and a signed step in lines (Objects/lnotab_notes.txt).
long line_from_pairs(int minor, std::string_view table, long line, long offset) {
  constexpr int kNoLine = -128;
  long reached = 0;
  for (; table.size() >= 2; table.remove_prefix(2)) {
    reached += static_cast<std::uint8_t>(table[0]);
    const int step = static_cast<std::uint8_t>(table[1]) - (table[1] < 0 ? 256 : 0);
    if (minor == 10 && step != kNoLine) line += step;
    if (reached > offset) break;
    if (minor < 10) line += step;
  }
  return line;
}

int signed_number(std::string_view bytes) {
  unsigned value = 0;
  for (unsigned index = 0; index < bytes.size() && index < 5; ++index) {
    value |= (bytes[index] & 63U) << (6 * index);
    if ((bytes[index] & 64U) == 0) break;
  }
  return static_cast<int>(value >> 1U) * ((value & 1U) != 0 ? -1 : 1);
}

// From 3.11: each entry starts with the only byte that has its top bit set (InternalDocs/code_objects.md).
long line_from_locations(std::string_view table, long line, long offset) {
  long reached = 0;
  for (; !table.empty() && reached <= offset; table.remove_prefix(1)) {
    const auto head = static_cast<std::uint8_t>(table.front());
    if ((head & 128U) == 0) continue;
    const int kind = (head >> 3) & 15;
    if (kind == 11 || kind == 12) line += kind - 10;
    if (kind == 13 || kind == 14) line += signed_number(table.substr(1));
    reached += 2L * ((head & 7) + 1);
  }
  return line;
}

}  // namespace

int python_line(int minor, std::string_view table, int first_line, long offset) {
  const auto line =
      minor <= 10 ? line_from_pairs(minor, table, first_line, offset) : line_from_locations(table, first_line, offset);
  return line > 0 && line <= INT_MAX ? static_cast<int>(line) : 0;
}

}  // namespace rankwatch
