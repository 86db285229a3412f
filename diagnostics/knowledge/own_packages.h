// Finds the installed packages that are the user's own program, as with `python -m pkg.train` or a console script.
//
// Their files lie in site-packages like any library's. What tells them apart is that the program starts in them.
#pragma once

#include "common/base/text.h"
#include "common/records/stacks.h"

namespace rankwatch {

class OwnPackages {
 public:
  void learn_from(const Strings& command);
  // From a Python stack, innermost first, that reaches out to the program's start.
  void learn_from(const Frames& frames);

  [[nodiscard]] Strings names() const { return {names_.begin(), names_.end()}; }
  // Sets Frame::in_own_package.
  void mark(Frames& frames) const;
  // Learns from the rank's stacks, and marks them.
  void learn_and_mark(RankStacks& rank);

 private:
  std::set<std::string, std::less<>> names_;
};

}  // namespace rankwatch
