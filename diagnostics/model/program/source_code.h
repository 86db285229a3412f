// The lines of the user's source that the run has stored, and what they say about a line: under which conditions it
// runs.
#pragma once

#include <map>
#include <set>

#include "common/records/variables.h"

namespace rankwatch {

using Identifiers = std::set<std::string>;
Identifiers identifiers_in(std::string_view text);

// Whether a line of source, with these identifiers, names a variable such as "self.step" or "len(queue)".
bool names_variable(const Identifiers& line, const Identifiers& variable);

struct SourceExcerpt {
  int first_line = 0;
  Strings lines;
  bool is_newer = false;  // than the job, so these may not be the lines that ran
};

struct Condition {
  enum class Kind {
    other,      // anywhere else in the line's function
    own_line,   // the line itself
    exit,       // it leads to a continue, break or return of that function
    enclosing,  // the line runs only if it holds, or only if it does not
  };

  Kind kind = Kind::other;
  Identifiers names;
};

class SourceCode {
 public:
  void add(const SourceLines& event);
  [[nodiscard]] bool has_all_of(const SourceLines& event) const;

  // Empty if that line is not stored.
  [[nodiscard]] SourceExcerpt around(const std::string& file, int line, int before, int after) const;
  // These two read Python.
  [[nodiscard]] std::vector<Condition> conditions_at(const std::string& file, int line) const;
  // The `with` statements that enclose the line, and its function's calls of `acquire` that no `release` has followed.
  [[nodiscard]] std::vector<Identifiers> held_at(const std::string& file, int line) const;

 private:
  struct File {
    std::map<int, std::string> lines;
    bool is_newer = false;
  };

  std::map<std::string, File> files_;
  std::size_t line_count_ = 0;
};

}  // namespace rankwatch
