// Cuts a file's bytes into lines, whatever its encoding and line ends.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace rankwatch {

class LineSplitter {
 public:
  // `redraws`: the text follows other text and a carriage return, and so has the number and tags of that line.
  using OnLine = std::function<void(std::string_view line, bool redraws)>;
  static constexpr std::size_t kLongestLine = 16 << 10;  // of a longer one, the start and the end are kept

  explicit LineSplitter(OnLine on_line) : on_line_{std::move(on_line)} {}

  // The first bytes decide the encoding.
  void add(std::string_view bytes);
  void finish();

  // Whether the start of a file is that of text.
  static bool is_text(std::string_view start);

 private:
  enum class Encoding { unknown, bytes, little_endian, big_endian };

  static Encoding encoding_of(std::string_view start);
  void split(std::string_view text);
  void emit(std::string_view line);
  void hold(std::string_view part);

  OnLine on_line_;
  Encoding encoding_ = Encoding::unknown;
  std::string odd_bytes_;
  std::string unfinished_;
  bool redraws_ = false;
};

}  // namespace rankwatch
