// Tells the few lines of a long log that need reading from the many that do not, at the speed of a disk.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace rankwatch {

enum class LineKind : std::uint8_t { matters, plain, step };

// Whether the text shows the job at work.
bool shows_work(std::string_view text);

class LineFilter {
 public:
  // Of a line as it stands in the file. `matters` means only that it has to be read.
  LineKind guess(std::string_view line);
  // The line last guessed was read, out of any context, and was of this kind.
  void learn(std::string_view line, LineKind kind);

 private:
  void remember(LineKind kind);

  std::vector<std::uint64_t> shapes_;  // each with a kind in its lowest bits
  std::uint64_t shape_ = 0;
  std::vector<int> matches_;
};

}  // namespace rankwatch
