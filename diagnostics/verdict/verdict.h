// The answer to "why did this job die or hang?", in words. docs/verdicts.md explains each class.
#pragma once

#include <memory>

#include "diagnostics/model/program/variable_comparison.h"
#include "diagnostics/rules/finding.h"

namespace rankwatch {

// A line of a file, counted as `grep -n` does.
struct FileLine {
  std::string file;
  std::int64_t line = 0;
};

// Where most of the other ranks are, if that is not where the culprit is.
struct OtherPlace {
  RankSet ranks;
  Frame location;
  SourceExcerpt source;
};

struct WordedFinding {
  std::string_view rule;
  Cause cause = Cause::none;
  FindingRole role = FindingRole::cause;
  RankSet ranks;  // its culprits; for a symptom or context without any, the ranks that it is about
  std::string summary;
  std::vector<Citation> cites;
};

struct Verdict {
  // Null if that rule has found nothing.
  [[nodiscard]] const WordedFinding* finding_of(std::string_view rule) const;

  Cause cause = Cause::none;
  RankSet ranks;  // the culprits, never the victims
  std::set<Node> nodes;
  Confidence confidence = Confidence::likely;
  std::string summary;
  std::optional<Frame> location;
  Frames stack;
  std::string stack_owner;  // such as "rank 2 on n2, process 4711"
  std::optional<Rank> stack_rank;
  Frames holder_stack;  // of the thread that holds the lock which `stack` waits for
  std::string holder;
  SourceExcerpt source;  // around `location`
  std::optional<OtherPlace> others;
  std::vector<ComparedVariable> variables;
  std::string log_line;
  std::optional<FileLine> log_place;
  bool summary_has_line = false;
  std::string error_type;  // where the cause is an error that Python raised
  std::string chain;       // who waits for whom
  Strings evidence;
  std::string advice;
  int snapshot = 0;  // the one that it rests on
  // Where the ranks were last polled, for a job that stood still and was ended before a snapshot.
  std::map<Rank, std::shared_ptr<const RankState>> polled;
  std::vector<WordedFinding> findings;  // the verdict's own is first
};

}  // namespace rankwatch
