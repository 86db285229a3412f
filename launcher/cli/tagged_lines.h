// Turns the ranks' bytes into whole, tagged lines.
//
// A progress bar redraws its line after `\r`. Its states are shown now and then, each as a line of its own, so that
// ranks do not draw over one another; the last state always is.
#pragma once

#include <map>
#include <optional>

#include "common/base/duration.h"
#include "common/base/rank_set.h"

namespace rankwatch {

// For one of the two streams.
class TaggedLines {
 public:
  // Appends to `text` the lines that these bytes complete. No bytes end the rank's stream.
  void add(std::string& text, Rank rank, const std::string& host, std::string_view bytes, Millis now);

 private:
  struct Source {
    std::string tag;
    std::string line;
    bool returned = false;  // the next character starts the line afresh
    bool is_bar = false;
    std::string shown;
    std::optional<Millis> shown_at;
  };

  static void end_line(std::string& text, Source& source);

  std::map<Rank, Source> sources_;
};

}  // namespace rankwatch
