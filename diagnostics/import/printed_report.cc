#include "diagnostics/import/printed_report.h"

#include <re2/re2.h>

#include <algorithm>
#include <utility>

#include "common/base/strf.h"
#include "diagnostics/knowledge/classes.h"

namespace rankwatch {
namespace {

// A summary gives the hosts of the culprits, and of no other ranks.
void read_summary(std::string_view text, PrintedReport& report, RankMap& rank_map) {
  static const RE2 culprits{R"(\branks? (\d[\d,-]*)(?: \([^)]*\))? on ([\w.-]*\w))", RE2::Latin1};
  report.summary = text;
  std::string listed;
  std::string host;
  if (named<Cause>(report.cause) == Cause::none || !RE2::PartialMatch(report.summary, culprits, &listed, &host)) return;
  const auto ranks = ranks_in(listed);
  if (ranks.size() > 1 && std::ssize(ranks) == rank_map.world_size) return;
  report.ranks.assign(ranks.begin(), ranks.end());
  for (const Rank rank : ranks) rank_map.note({.rank = rank, .host = ranks.size() == 1 ? host : ""});
}

}  // namespace

void PrintedReportReader::correct_tag(std::string_view line, LogSource& source) const {
  const int number = source.pid;
  if (number >= world_size_ || !line.starts_with(strf("[{}:{}] ", source.host, number))) return;
  source.rank = number;
  source.pid = 0;
}

bool PrintedReportReader::read(std::string_view text, const LogPlace& place, RankMap& rank_map) {
  static const RE2 title{R"(Verdict: ([a-z-]+) \((\w+)\))", RE2::Latin1};
  static const RE2 start{R"(^rankwatch: starting (\d{1,7}) ranks? on .*; the run is (.*))", RE2::Latin1};
  if (std::exchange(awaits_summary_, false) && latest) {
    read_summary(text, *latest, rank_map);
    return true;
  }
  if (!starts_with_any(text, {"Verdict: ", "rankwatch: "})) return false;
  const re2::StringPiece piece{text.data(), text.size()};
  if (PrintedReport report{.place = place, .run = run_};
      RE2::FullMatch(piece, title, &report.cause, &report.confidence)) {
    awaits_summary_ = named<Cause>(report.cause) && named<Confidence>(report.confidence);
    if (awaits_summary_) latest = report;
    return awaits_summary_;
  }
  // After a report, its last line may be repeated behind the class: "rankwatch: early-exit: rank 2 exited with ...".
  const auto words = split(text, ":");
  if (words.size() > 2 && named<Cause>(trim(words[1]))) return true;
  if (RE2::PartialMatch(piece, start, &world_size_, &run_)) {
    rank_map.world_size = world_size_ = std::min(world_size_, kMostRanks);
  } else if (!contains_any(text, {"the finding is withdrawn", "exited with status 0", "no rank had failed"})) {
    return false;
  }
  latest.reset();
  return true;
}

}  // namespace rankwatch
