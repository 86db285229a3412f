#include "diagnostics/reports/profile_report.h"

#include <algorithm>
#include <cmath>

#include "common/base/strf.h"
#include "diagnostics/reports/table.h"
#include "diagnostics/verdict/wording/profile.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostShownBottlenecks = 4;
constexpr std::size_t kMostGroupsOfRanks = 10;
constexpr double kAlikeShares = 0.08;

std::string percent(double share) { return strf("{:.0f}%", 100 * share); }

std::string first_sentence(const JobModel& model, const JobProfile& profile) {
  std::string text =
      "No steps can be told: they show in the rhythm of a job's collectives, or in the counter of its Python loop.";
  if (profile.step_seconds)
    text = strf("Steps take {} ({} at the start).", format_step(*profile.step_seconds),
                format_step(*profile.first_step_seconds));
  if (profile.ranks.empty())
    return text + (model.run.is_over() ? " The run has no samples of its ranks at work."
                                       : " The ranks have not been sampled at work yet.");
  double computing = 0;
  for (const auto& [rank, own] : profile.totals.ranks) computing += own.share(Phase::compute);
  return text + strf(" Ranks compute for {} of {}.", percent(computing / static_cast<double>(profile.ranks.size())),
                     profile.step_seconds ? "that" : "the time");
}

std::vector<double> columns_of(const RankProfile& rank) {
  std::vector<double> columns;
  for (const auto& [name, share] : rank.shares.named()) columns.push_back(share);
  columns.insert(columns.end(), {rank.waiting_for_peers, rank.gpu_idle.value_or(-1)});
  return columns;
}

// Ranks whose shares are alike have one row, with their means.
Strings rank_lines(const JobProfile& profile) {
  struct Group {
    RankSet ranks;
    std::vector<double> sums;
  };
  std::vector<Group> groups;
  for (const auto& rank : profile.ranks) {
    const auto own = columns_of(rank);
    const auto distance = [&](const Group& group) {
      double most = 0;
      for (std::size_t index = 0; index < own.size(); ++index)
        most = std::max(most, std::abs(own[index] - group.sums[index] / static_cast<double>(group.ranks.size())));
      return most;
    };
    auto nearest = std::min_element(groups.begin(), groups.end(),
                                    [&](const Group& a, const Group& b) { return distance(a) < distance(b); });
    if (nearest == groups.end() || (distance(*nearest) > kAlikeShares && groups.size() < 4 * kMostGroupsOfRanks))
      nearest = groups.insert(groups.end(), {{}, std::vector<double>(own.size())});
    nearest->ranks.insert(rank.rank);
    std::transform(own.begin(), own.end(), nearest->sums.begin(), nearest->sums.begin(), std::plus{});
  }
  std::vector<Strings> rows{
      {"RANKS", "COMPUTE", "INPUT", "COMMUNICATION", "STORAGE", "OTHER", "WAITING FOR A LATE RANK", "GPU IDLE"}};
  for (const auto& [ranks, sums] : groups) {
    auto& row = rows.emplace_back(Strings{format_ranks(ranks, 3)});
    for (const double sum : sums) row.push_back(sum < 0 ? "" : percent(sum / static_cast<double>(ranks.size())));
  }
  return groups.empty() ? Strings{} : split(table_of(rows), "\n");
}

}  // namespace

Document document_of(const JobModel& model, const JobProfile& profile) {
  Document document{.title = first_sentence(model, profile)};
  for (std::size_t index = 0; index < std::min(profile.bottlenecks.size(), kMostShownBottlenecks); ++index) {
    const auto& bottleneck = profile.bottlenecks[index];
    document.lead.push_back(strf("{:>5}  {}", percent(bottleneck.gain), describe_bottleneck(model, bottleneck)));
    document.lead.push_back("       " + describe_remedy(profile, bottleneck));
  }
  if (profile.bottlenecks.empty() && !profile.ranks.empty())
    document.lead.emplace_back("  No cause was found that costs a tenth of the step time or more.");
  if (profile.slowdown)
    document.sections.push_back({.title = "The steps have got slower",
                                 .lines = {describe_slowdown(model, *profile.slowdown)},
                                 .kind = Section::Kind::prose});
  document.sections.push_back({strf("Each rank's time, from {} (waiting for a late rank counts as that rank's work)",
                                    counted(profile.totals.moments, "sample")),
                               rank_lines(profile), kMostGroupsOfRanks + 1});
  const auto& hours = profile.hours;
  document.sections.push_back(
      {"The run's time",
       {strf("starting {}, training {}, stalled {}, restarting {}", format_duration(hours.starting),
             format_duration(hours.training), format_duration(hours.stalled), format_duration(hours.restarting))}});
  return document;
}

}  // namespace rankwatch
