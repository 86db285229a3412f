// Finds the kinds of line that only one rank has printed. Lines are of one kind if they differ only in their numbers.
#pragma once

#include <map>
#include <unordered_map>

#include "common/records/run_directory.h"

namespace rankwatch {

class RareLineFinder {
 public:
  // `number` is that of the pair of streams.
  void add(Millis time, Rank number, Stream stream, std::string_view bytes);
  [[nodiscard]] RareLines rare_lines() const;

 private:
  struct Kind {
    RareLines::Line latest;  // it has no text once a second rank has printed one
    bool is_common = false;
  };

  void add_line(Millis time, Rank number, std::string_view line);

  std::unordered_map<Fingerprint, Kind> kinds_;
  std::map<std::pair<Rank, Stream>, std::string> unfinished_;
  Millis second_{};  // in which so many bytes have been read
  std::size_t bytes_ = 0;
  std::optional<Millis> skipped_at_;
};

}  // namespace rankwatch
