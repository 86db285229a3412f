// What is known of the user's program beside its stacks: its source, the variables of its errors, and its rare output.
#pragma once

#include "diagnostics/model/layout.h"
#include "diagnostics/model/program/source_code.h"

namespace rankwatch {

struct ProgramModel {
  void fold(Origin /*origin*/, const SourceLines& event) { source.add(event); }
  void fold(Origin /*origin*/, const RareLines& event) { rare_lines = event.lines; }
  void fold(Origin origin, const Raised& event);
  void fold(Origin origin, const RanksFound& event);

  // The frames of the error that has ended the rank, or null.
  [[nodiscard]] const std::vector<FrameVariables>* raised_by(const JobLayout& layout, Rank rank) const;
  // The lines of a kind that no other rank has printed, the most telling first.
  [[nodiscard]] std::vector<const RareLines::Line*> printed_only_by(const JobLayout& layout, const JobLayout& commands,
                                                                    Rank rank) const;

  SourceCode source;
  std::vector<RareLines::Line> rare_lines;

 private:
  // A rank may raise before it has its number, so these go by node and process.
  std::map<std::pair<Node, Pid>, Raised> raised_;
  std::map<Rank, std::pair<Node, Pid>> raisers_;
};

}  // namespace rankwatch
