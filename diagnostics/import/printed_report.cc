#include "diagnostics/import/printed_report.h"

#include <re2/re2.h>

#include <algorithm>
#include <utility>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr int kMostRanks = 1 << 20;

template <typename Enum>
bool set_by_name(Enum& value, std::string_view name) {
  const auto names = names_of(value);
  const auto* found = std::find(names.begin(), names.end(), name);
  if (found != names.end()) value = static_cast<Enum>(found - names.begin());
  return found != names.end();
}

// A summary gives the hosts of the culprits, and of no other ranks.
void read_summary(std::string_view text, Verdict& verdict, RankMap& rank_map, LogFindings& findings) {
  static const RE2 culprits{R"(\branks? (\d[\d,-]*)(?: \([^)]*\))? on ([\w.-]*\w))", RE2::Latin1};
  verdict.summary = text;
  std::string ranks;
  std::string host;
  if (!RE2::PartialMatch(verdict.summary, culprits, &ranks, &host)) return;
  verdict.ranks = ranks_in(ranks);
  if (verdict.ranks.size() > 1 && std::ssize(verdict.ranks) == findings.world_size) verdict.ranks.clear();
  for (const Rank rank : verdict.ranks)
    rank_map.note({.rank = rank, .host = verdict.ranks.size() == 1 ? host : ""}, findings);
}

}  // namespace

void OwnOutput::correct_tag(std::string_view line, LogSource& source) const {
  if (source.pid < world_size_ && line.starts_with(strf("[{}:{}] ", source.host, source.pid)))
    source.rank = std::exchange(source.pid, 0);
}

bool OwnOutput::read(std::string_view text, const LogPlace& place, RankMap& rank_map, LogFindings& findings) {
  static const RE2 title{R"(Verdict: ([a-z-]+) \((\w+)\))", RE2::Latin1};
  static const RE2 start{R"(^rankwatch: starting (\d{1,7}) ranks? on .*; the run is (.*))", RE2::Latin1};
  auto& report = findings.own_report;
  if (std::exchange(awaits_summary_, false) && report) {
    read_summary(text, report->verdict, rank_map, findings);
    return true;
  }
  if (!starts_with_any(text, {"Verdict: ", "rankwatch: "})) return false;
  const re2::StringPiece piece{text.data(), text.size()};
  std::string cause;
  std::string confidence;
  if (Verdict verdict; RE2::FullMatch(piece, title, &cause, &confidence)) {
    awaits_summary_ = set_by_name(verdict.cause, cause) && set_by_name(verdict.confidence, confidence);
    if (awaits_summary_) report = {place, verdict};
    return awaits_summary_;
  }
  if (RE2::PartialMatch(piece, start, &world_size_, &findings.own_run)) {
    findings.world_size = world_size_ = std::min(world_size_, kMostRanks);
  } else if (!contains_any(text, {"the finding is withdrawn", "exited with status 0", "no rank had failed"})) {
    return false;
  }
  report.reset();
  return true;
}

}  // namespace rankwatch
