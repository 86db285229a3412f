#include "diagnostics/reports/html/profile_pictures.h"

#include <algorithm>

#include "diagnostics/verdict/wording/profile.h"

namespace rankwatch {
namespace {

constexpr double kPlotLeft = 70;
constexpr double kPlotWidth = 880;
constexpr std::size_t kMostHeatRows = 64;
constexpr std::size_t kMostHeatLabels = 16;
constexpr double kNarrowestFlame = 0.004;
constexpr double kDifferingShare = 0.15;

double plot_x(Millis time, Millis from, Millis until) {
  return kPlotLeft + kPlotWidth * seconds_of(time - from) / std::max(seconds_of(until - from), 0.001);
}

Html time_axis(Millis from, Millis until, double y) {
  return Html{}.add("<text x={} y={:.0f}>{}</text><text x={} y={:.0f} text-anchor=end>{} into the run</text>",
                    kPlotLeft, y, format_duration(std::max(from, 0ms)), kPlotLeft + kPlotWidth, y,
                    format_duration(until));
}

struct FlameNode {
  std::string label;
  std::optional<Phase> phase;  // of a leaf
  double seconds = 0;
  std::map<Rank, double> shares;
  std::vector<FlameNode> children;

  FlameNode& child(const std::string& name) {
    const auto found =
        std::find_if(children.begin(), children.end(), [&](const FlameNode& one) { return one.label == name; });
    return found != children.end() ? *found : children.emplace_back(FlameNode{name});
  }
};

FlameNode flame_tree_of(const TimeTotals& totals, const PlaceTable& places) {
  std::map<PlaceId, std::vector<std::pair<Rank, double>>> by_place;
  for (const auto& [rank, own] : totals.ranks) {
    for (const auto& [id, seconds] : own.places) by_place[id].emplace_back(rank, seconds / own.seconds());
  }
  FlameNode root{"all ranks"};
  for (const auto& [id, shares] : by_place) {
    const auto& place = places.at(id);
    std::vector<FlameNode*> path{&root};
    for (auto frame = place.frames.rbegin(); frame != place.frames.rend(); ++frame)
      path.push_back(&path.back()->child(describe({frame->function, frame->file})));
    const std::string phase{name_of(place.phase)};
    path.push_back(&path.back()->child(place.call.empty() ? phase : strf("{}: {}", phase, place.call)));
    path.back()->phase = place.phase;
    for (auto* node : path) {
      for (const auto& [rank, share] : shares) {
        node->seconds += share;
        node->shares[rank] += share;
      }
    }
  }
  return root;
}

// The ranks that spend far more of their time there than the median rank does.
RankSet odd_ranks_in(const FlameNode& node, std::size_t rank_count) {
  std::vector<double> shares(rank_count - node.shares.size());
  for (const auto& [rank, share] : node.shares) shares.push_back(share);
  const auto median = shares.begin() + (std::ssize(shares) - 1) / 2;
  std::nth_element(shares.begin(), median, shares.end());
  RankSet ranks;
  for (const auto& [rank, share] : node.shares) {
    if (share - *median >= kDifferingShare) ranks.insert(rank);
  }
  return ranks;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as a place has frames
Html flames_of(const FlameNode& node, double parent_seconds, std::size_t rank_count) {
  const double share = node.seconds / static_cast<double>(rank_count);
  Html children;
  for (const auto& child : node.children) {
    if (child.seconds >= kNarrowestFlame * static_cast<double>(rank_count) || !odd_ranks_in(child, rank_count).empty())
      children.add("{}", flames_of(child, node.seconds, rank_count));
  }
  const auto odd = node.phase && is_waiting(*node.phase) ? RankSet{} : odd_ranks_in(node, rank_count);
  const auto label = odd.empty() ? node.label : strf("{}, mostly {}", node.label, name_ranks(odd));
  return Html{}.add(
      "<div style='width:{0:.2f}%'><p class='{1} {2}' title='{3}: {4:.1f}% of the time'>{3}</p><div "
      "class=row>{5}</div></div>",
      100 * node.seconds / std::max(parent_seconds, 1e-9), odd.empty() ? "" : "differs",
      !node.phase               ? ""
      : is_waiting(*node.phase) ? "waits"
                                : "leaf",
      label, 100 * share, children);
}

}  // namespace

Html step_plot_of(const JobProfile& profile) {
  if (!profile.steps) return {};
  const auto& spans = profile.steps->spans;
  const auto from = profile.steps->began_at;
  const auto until = spans.back().until;
  double top = 0;
  for (const auto& span : spans) top = std::max(top, span.step_seconds());
  std::string points;
  for (const auto& span : spans) {
    for (const auto time : {span.until - span.length, span.until})
      points +=
          strf("{:.1f},{:.1f} ", plot_x(std::max(time, from), from, until), 130 - 115 * span.step_seconds() / top);
  }
  return Html{}.add(
      "<figure class=wide id=steps><figcaption>The time of a step</figcaption><svg viewBox='0 0 960 150' "
      "role=img><path class=axis "
      "d='M70 8V130H950'/><polyline class=mean points='{}'/><text x=64 y=19 text-anchor=end>{}</text><text x=64 y=133 "
      "text-anchor=end>0</text>{}</svg></figure>\n",
      points, format_step(top), time_axis(from, until, 145));
}

// In a large job a row has several ranks, and shows the busiest, so that one slow rank is still seen.
Html heat_map_of(const JobProfile& profile) {
  if (profile.ranks.empty()) return {};
  const auto per_row = (profile.ranks.size() + kMostHeatRows - 1) / kMostHeatRows;
  const auto rows = (profile.ranks.size() + per_row - 1) / per_row;
  const double height = std::clamp(320.0 / static_cast<double>(rows), 5.0, 22.0);
  const auto from = profile.totals.from;
  const auto until = profile.totals.until;
  Html cells;
  for (std::size_t row = 0; row < rows; ++row) {
    const double y = 4 + height * static_cast<double>(row);
    const Rank first = profile.ranks[row * per_row].rank;
    const Rank last = profile.ranks[std::min((row + 1) * per_row, profile.ranks.size()) - 1].rank;
    if (row % ((rows + kMostHeatLabels - 1) / kMostHeatLabels) == 0)
      cells.add("<text x=64 y={:.1f} text-anchor=end>rank {}</text>", y + height / 2 + 4, first);
    auto start = from;
    for (const auto& span : profile.spans) {
      std::pair<double, Rank> busiest{0, first};
      for (auto rank = span.ranks.lower_bound(first); rank != span.ranks.upper_bound(last); ++rank) {
        if (const double busy = 1 - rank->second.waiting_share(); busy > busiest.first) busiest = {busy, rank->first};
      }
      const double x = plot_x(std::exchange(start, span.until), from, until);
      cells.add(
          "<rect x={:.1f} y={:.1f} width={:.1f} height={:.1f} opacity={:.2f}><title>rank {}: {:.0f}%</title></rect>", x,
          y, std::max(plot_x(span.until, from, until) - x - 0.5, 0.5), height - 0.5,
          0.04 + 0.96 * busiest.first * busiest.first, busiest.second, 100 * busiest.first);
    }
  }
  const double bottom = 4 + height * static_cast<double>(rows);
  return Html{}.add(
      "<figure class=wide id=heat><figcaption>The share of its time in which a rank does not wait for others. The "
      "others wait for "
      "a strong row.{}</figcaption><svg viewBox='0 0 960 {:.0f}' role=img>{}{}</svg></figure>\n",
      per_row > 1 ? strf(" Each row shows the busiest of {} ranks.", per_row) : "", bottom + 20, cells,
      time_axis(from, until, bottom + 15));
}

Html flame_graph_of(const JobProfile& profile, const PlaceTable& places) {
  if (profile.ranks.empty()) return {};
  const auto root = flame_tree_of(profile.totals, places);
  return Html{}.add(
      "<figure class=wide id=flame><figcaption>Your functions, outermost first, as wide as their time. A red one takes "
      "far "
      "longer on some ranks than on the rest.</figcaption><div class=flame>{}</div></figure>\n",
      flames_of(root, root.seconds, profile.ranks.size()));
}

}  // namespace rankwatch
