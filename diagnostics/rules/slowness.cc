#include "diagnostics/rules/slowness.h"

#include <algorithm>
#include <span>

#include "common/base/strf.h"
#include "diagnostics/model/stacks/frames.h"

namespace rankwatch {
namespace {

using Rounds = std::span<const Seen<ProfileSummary>>;

constexpr std::size_t kRounds = 3;
constexpr double kMeanGap = 0.30;  // in the share of time spent waiting
constexpr double kLeastGap = 0.15;
constexpr double kServerShare = 0.9;
constexpr double kCrowdedShare = 0.25;
constexpr double kDecayed = 0.6;
constexpr double kDecaying = 0.8;

template <typename Measure>
std::map<Rank, double> mean_of(Rounds rounds, Measure measure) {
  std::map<Rank, double> means;
  for (const auto& round : rounds) {
    for (const auto& rank : round.event.ranks) means[rank.rank] += measure(rank) / static_cast<double>(rounds.size());
  }
  return means;
}

std::map<Rank, double> waiting_shares(Rounds rounds) {
  return mean_of(rounds,
                 [](const RankSummary& rank) { return static_cast<double>(rank.waiting) / std::max(rank.looks, 1); });
}

// The most among `ranks`, and the least among the rest.
std::pair<double, double> sides_of(const std::map<Rank, double>& values, const RankSet& ranks) {
  std::pair sides{0.0, 1.0};
  for (const auto& [rank, value] : values) {
    sides = ranks.contains(rank) ? std::pair{std::max(sides.first, value), sides.second}
                                 : std::pair{sides.first, std::min(sides.second, value)};
  }
  return sides;
}

// The straggler is the rank that never waits.
RankSet least_waiting(Rounds rounds) {
  const auto shares = waiting_shares(rounds);
  std::vector<std::pair<double, Rank>> order;
  order.reserve(shares.size());
  for (const auto& [rank, share] : shares) order.emplace_back(share, rank);
  std::sort(order.begin(), order.end());
  RankSet slow;
  for (std::size_t count = 1; 2 * count <= order.size(); ++count) {
    slow.insert(order[count - 1].second);
    if (order[count].first - order[count - 1].first < kMeanGap) continue;
    const auto holds = [&](const Seen<ProfileSummary>& round) {
      const auto [most, least] = sides_of(waiting_shares({&round, 1}), slow);
      // Half of the ranks may be idle servers, or sit out a phase that the other rounds saw begin or end.
      if (2 * count == order.size() && least > kServerShare) return false;
      return least - most >= kLeastGap;
    };
    return std::all_of(rounds.begin(), rounds.end(), holds) ? slow : RankSet{};
  }
  return {};
}

// Where the rank spends most time beyond what the others spend in the same function.
Frames costliest_place(Rounds rounds, Rank slow, const RankSet& all_slow) {
  std::map<std::string, double> extra;
  std::map<std::string, Place> best;
  for (const auto& round : rounds) {
    for (const auto& rank : round.event.ranks) {
      for (const auto& place : rank.places) {
        if (place.frames.empty()) continue;
        const auto& function = place.frames.front().function;
        if (!all_slow.contains(rank.rank))
          extra[function] -= place.count / static_cast<double>(round.event.ranks.size() - all_slow.size());
        if (rank.rank != slow) continue;
        extra[function] += place.count;
        if (place.count > best[function].count) best[function] = place;
      }
    }
  }
  const auto found = std::max_element(best.begin(), best.end(),
                                      [&](const auto& a, const auto& b) { return extra[a.first] < extra[b.first]; });
  return found != best.end() ? found->second.frames : Frames{};
}

std::optional<Verdict> slow_rank(const JobModel& model, Rounds rounds) {
  const auto slow = least_waiting(rounds);
  if (slow.empty()) return std::nullopt;
  Verdict verdict{.cause = Cause::straggler, .ranks = slow};
  verdict.set_stack(costliest_place(rounds, *slow.begin(), slow), model.name_ranks_and_hosts({*slow.begin()}));
  const auto queued = mean_of(rounds, [](const RankSummary& rank) {
    return static_cast<double>(rank.queued.count()) / kProfileLength.count();
  });
  const auto [slow_queued, others_queued] = sides_of(queued, slow);
  const bool is_crowded = slow_queued > kCrowdedShare && slow_queued > 2 * others_queued;
  const auto [slow_share, others_share] = sides_of(waiting_shares(rounds), slow);

  verdict.summary = strf("{} slow{} the job: the others wait {:.0f}% of the time or more{}",
                         model.name_ranks_and_hosts(slow), slow.size() == 1 ? "s" : "", 100 * others_share,
                         is_crowded         ? ", because its host is crowded"
                         : verdict.location ? ", and it spends the extra time in " + describe(*verdict.location)
                                            : "");
  verdict.evidence = {strf("{} waited in {:.0f}% of the looks of {} bursts, the last at {} into the run",
                           name_ranks(slow), 100 * slow_share, rounds.size(), format_duration(rounds.back().time)),
                      strf("it was ready to run but had no processor {:.0f}% of the time, so the {} is slow",
                           100 * slow_queued, is_crowded ? "host" : "code")};
  verdict.advice = is_crowded ? "See what else runs on that host (`top`), or give it fewer ranks or threads."
                              : "See why that code takes longer on this rank: more or slower data, a slower device, or "
                                "work that only it does. Unequal pipeline stages look the same.";
  return verdict;
}

// Data queues up on some of the links between nodes, and all of these end at one node.
std::optional<Verdict> slow_link(const JobModel& model, Rounds rounds) {
  if (model.manifest.nodes.size() < 3) return std::nullopt;
  std::map<std::pair<Node, Node>, std::set<Millis>> seen;
  for (const auto& round : rounds) {
    for (const auto& link : round.event.backlogs) seen[{link.from, link.to}].insert(round.time);
  }
  std::map<Node, std::size_t> ends;
  Verdict verdict{.cause = Cause::straggler, .confidence = Confidence::possible};
  for (const auto& [link, times] : seen) {
    if (times.size() < rounds.size()) continue;
    ++ends[link.first];
    ++ends[link.second];
    verdict.evidence.push_back(strf("data from {} to {} queued up in each of {} bursts", model.host_of(link.first),
                                    model.host_of(link.second), rounds.size()));
  }
  for (const auto& [node, count] : ends) {
    if (count == verdict.evidence.size()) verdict.nodes.insert(node);
  }
  if (verdict.nodes.empty() || sides_of(waiting_shares(rounds), {}).second < kMeanGap) return std::nullopt;
  if (verdict.nodes.size() == 1) verdict.ranks = model.ranks_on(*verdict.nodes.begin());
  verdict.summary = strf("the link {} {} slows the job: data queues up there, and nowhere else",
                         verdict.nodes.size() == 1 ? "of" : "between", model.name_hosts(verdict.nodes));
  verdict.advice = "Check that link's speed, errors and other traffic (`ethtool`, `tc qdisc`).";
  return verdict;
}

double median_rate(Rounds rounds) {
  std::vector<double> rates;
  for (const auto& round : rounds) rates.push_back(static_cast<double>(round.event.bytes_per_second));
  std::sort(rates.begin(), rates.end());
  return rates[rates.size() / 2];
}

}  // namespace

std::optional<Verdict> straggler_verdict(const JobModel& model) {
  // The newest round may have caught the job's end, so the verdict of the rounds before it still stands.
  const Rounds all{model.paces};
  for (std::size_t skipped = 0; skipped < 2 && all.size() >= kRounds + skipped; ++skipped) {
    const auto rounds = all.subspan(all.size() - kRounds - skipped, kRounds);
    if (auto verdict = slow_link(model, rounds)) return verdict;
    if (auto verdict = slow_rank(model, rounds)) return verdict;
  }
  return std::nullopt;
}

std::string describe_decay(const JobModel& model) {
  const Rounds all{model.paces};
  if (all.size() < 2 * kRounds) return {};
  const double first = median_rate(all.first(kRounds));
  const double last = median_rate(all.last(kRounds));
  if (last >= kDecayed * first) return {};
  auto since = all.size() - 2;
  while (since > 0 && static_cast<double>(all[since - 1].event.bytes_per_second) < kDecaying * first) --since;
  return strf(
      "the job's pace has decayed since {} into the run: its ranks exchange {:.0f}% of the bytes a second that they "
      "did at first",
      format_duration(all[since].time), 100 * last / first);
}

}  // namespace rankwatch
