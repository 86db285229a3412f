// Keeps the errors of one file in bounded memory, counts their repetitions, and adds the lines around them.
#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common/records/output.h"
#include "diagnostics/knowledge/signatures.h"

namespace rankwatch {

class ErrorStore {
 public:
  // Of each signature it keeps the earliest and the latest errors: many for a log, and few for a live rank's stream.
  explicit ErrorStore(bool is_log) : is_log_{is_log} {}

  // Returns the index of the error, or of the earlier one that it repeats.
  std::size_t keep(Printed printed, const Reading& reading);
  // Puts a fuller form of an error in its place.
  void store(std::size_t index, Printed printed);
  // The same for a form that has other repetitions, as a chain has than its first error.
  void replace(std::size_t index, Printed printed, const Reading& reading);
  // From here on, an error that has been printed before is a new one.
  void forget_repetitions() { by_key_.clear(); }
  // For each line of a log that is not blank, as it stands in the file.
  void pass(std::string_view line, const LogPlace& place);

  // Lines that were held back come out of order. The latest lines are the same afterwards, unless those were later.
  template <typename Read>
  void pass_held_lines(const Read& read) {
    auto before = latest_lines_;
    read();
    if (before.back().place.line > latest_lines_.back().place.line) latest_lines_ = std::move(before);
  }

  Printed& operator[](std::size_t index) { return errors_[index]; }
  // A live run has recorded the error already, and must record it again.
  void note_new_reason(std::size_t index);
  [[nodiscard]] bool has_any(const Signature* signature) const { return by_signature_.contains(signature); }
  // Whether lines that do not name their process show that more than one has failed in the present launch.
  [[nodiscard]] bool shows_several_failures() const;
  [[nodiscard]] const LogLine& latest_line() const { return latest_lines_.back(); }

  // Those that are new or have been repeated since the last call.
  std::vector<Printed> take_changed();
  [[nodiscard]] bool has_changed() const { return !changed_.empty(); }
  // Whether a change is more than one of many repetitions.
  [[nodiscard]] bool has_news() const { return has_news_; }

 private:
  std::size_t make_room(const Signature* signature);
  void add_lines_before(std::size_t index);

  bool is_log_;
  std::array<LogLine, 2> latest_lines_;      // the older one first
  std::optional<std::size_t> awaits_lines_;  // the error that the next lines are added to
  std::vector<Printed> errors_;
  Strings keys_;  // of `errors_`
  std::map<std::string, std::size_t> by_key_;
  std::string key_of_last_death_;  // of an uncaught error without a tag
  std::map<const Signature*, std::vector<std::size_t>> by_signature_;
  std::set<std::size_t> changed_;
  bool has_news_ = false;
};

}  // namespace rankwatch
