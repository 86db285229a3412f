// Many ranks' stacks, merged by their common outer frames.
#pragma once

#include "common/base/rank_set.h"
#include "common/base/text.h"

namespace rankwatch {

class StackTree {
 public:
  // `path` is outermost first.
  void add(Rank rank, const Strings& path);
  [[nodiscard]] bool empty() const { return branches_.empty(); }

  // A line for each run of frames without a fork; long runs keep their inner end.
  [[nodiscard]] Strings compact_lines() const;
  // A line for each frame.
  [[nodiscard]] Strings full_lines() const;

  [[nodiscard]] const std::string& label() const { return label_; }
  [[nodiscard]] const RankSet& ranks() const { return ranks_; }
  [[nodiscard]] const std::vector<StackTree>& branches() const { return branches_; }

 private:
  void render(Strings& lines, const std::string& indent, bool compact) const;

  std::string label_;
  RankSet ranks_;
  std::vector<StackTree> branches_;
};

}  // namespace rankwatch
