// Finds where a log repeats the lines with which an earlier launch opened.
//
// A program prints much the same whenever it starts. After a process has ended, such lines may show the next launch.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/records/output.h"
#include "diagnostics/import/log_source.h"

namespace rankwatch {

// The letters at the start of a line, which stay the same when its numbers change.
std::string letters_of(std::string_view text);

// The time of day in a line's stamp. `text` is the line without its tags.
std::optional<int> second_of_day(std::string_view line, std::string_view text);

// Whether two lines with these stamps were printed so close together that they are of one launch.
bool is_same_moment(std::optional<int> a, std::optional<int> b);

struct RepeatedOpening {
  std::int64_t ending = 0;  // the line of the error or report before it
  LogPlace start;           // of the first line that came again
  std::int64_t last_line = 0;
  bool is_close = false;  // so many lines are the same that no other command of the job's script has printed them
};

class OpeningTracker {
 public:
  // For each line that is not part of an error. `whole` has the tags too. Returns whether it has found a repetition.
  bool add(std::string_view whole, const TaggedLine& line, const LogPlace& place, std::int64_t last_ending);

  // For lines that have turned out to be the rest of an error's message.
  void forget_lines_after(std::int64_t line);

  // At most one for each ending, in the order of their lines.
  [[nodiscard]] const std::vector<RepeatedOpening>& found() const { return found_; }

 private:
  struct Line {
    bool is_among_first = false;  // of the log
    std::optional<int> second_of_day;
    std::int64_t seen_after = 0;  // the last ending after which it came
    std::int64_t first_seen = 0;  // the line's number
  };

  // What has come since the last ending.
  struct Candidate {
    RepeatedOpening opening;
    int known_lines = 0;
    int new_lines = 0;  // since the first known one
    bool has_first_line = false;
    bool is_of_same_launch = false;
    bool is_found = false;
  };

  std::map<std::string, Line> lines_;  // by their letters
  std::int64_t newest_ = 0;            // no line of those was first seen later
  Candidate candidate_{.is_found = true};
  std::vector<RepeatedOpening> found_;
};

}  // namespace rankwatch
