// What a rule has found: whom it concerns, when it began, and which records show it. It holds no sentence.
#pragma once

#include <array>

#include "diagnostics/rules/details.h"

namespace rankwatch {

enum class FindingRole {
  cause,
  symptom,  // it follows from a cause, which may be unknown
  context,  // it is worth knowing, and is not why the job failed
};
constexpr std::array<std::string_view, 3> names_of(FindingRole /*unused*/) { return {"cause", "symptom", "context"}; }

// The line of output that decides a finding.
struct QuotedLine {
  std::string text;
  std::optional<LogPlace> place;
};

struct Finding {
  Cause cause = Cause::none;
  FindingRole role = FindingRole::cause;
  Confidence confidence = Confidence::likely;
  int weight = 0;  // see diagnostics/knowledge/classes.h

  RankSet ranks;         // the culprits, never the victims
  std::set<Node> nodes;  // those at fault, besides the culprits' own
  RankSet witnesses;     // ranks that show it without being named as culprits
  RankSet at_gpu;        // the culprits that were in a call of CUDA

  // When it began. A log has no times, only the order of its lines.
  std::optional<Millis> time;
  std::optional<LogPlace> place;

  bool can_be_survived = false;  // it is dropped if its ranks worked on after `time`
  bool is_unrelated = false;     // it explains nothing: it was survived, or no rank uses that device
  bool is_observed_exit = false;
  bool is_own_doing = false;  // this exit cannot be the rank's way to say that it lost a peer

  bool is_misuse = false;  // this CUDA error is one that only the program causes

  ShownStack stack;
  QuotedLine line;
  int snapshot = 0;  // the one that it rests on
  std::vector<Citation> cites;
  Details details;
};

using Findings = std::vector<Finding>;

// A finding cites only the first few records that show it.
constexpr std::size_t kMostCitations = 8;

inline void add_citation(Finding& finding, const Citation& citation) {
  if (finding.cites.size() < kMostCitations) finding.cites.push_back(citation);
}

QuotedLine quote(const LogEvent& event);

}  // namespace rankwatch
