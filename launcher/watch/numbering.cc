#include "launcher/watch/numbering.h"

#include <algorithm>
#include <tuple>

namespace rankwatch {
namespace {

using Group = std::vector<PlacedRank>;

std::optional<Numbering> numbering_of(const Group& group) {
  Numbering numbering{.world_size = group.front().found.world_size};
  for (const auto& member : group) {
    if (!numbering.ranks.emplace(member.found.rank, member).second) return std::nullopt;
  }
  return numbering;
}

// Groups of one size are told apart by their master ports only where that is needed, since a port may be set late.
std::vector<Numbering> groups_in(const std::vector<PlacedRank>& found) {
  std::map<int, Group> by_size;
  for (const auto& one : found) {
    const auto& rank = one.found;
    if (rank.rank >= 0 && rank.rank < rank.world_size && rank.world_size <= kMostRanks)
      by_size[rank.world_size].push_back(one);
  }
  std::vector<Numbering> groups;
  for (const auto& [size, members] : by_size) {
    std::map<int, Group> by_port;
    const bool has_number_twice = !numbering_of(members);
    for (const auto& member : members) by_port[has_number_twice ? member.found.master_port : 0].push_back(member);
    for (const auto& [port, group] : by_port) {
      if (auto numbering = numbering_of(group)) groups.push_back(std::move(*numbering));
    }
  }
  return groups;
}

// A group below only some commands is a helper of theirs, such as an inference engine beside a trainer.
bool can_be_job(const Numbering& group, const NumberingFacts& facts) {
  if (facts.may_have_idle_commands && group.is_whole() && group.world_size >= std::max(facts.commands - 1, 2))
    return true;
  auto without_rank = facts.running_commands;
  for (const auto& [rank, member] : group.ranks) without_rank.erase(member.found.command);
  return without_rank.empty();
}

}  // namespace

std::optional<Numbering> choose_numbering(const std::vector<PlacedRank>& found, const NumberingFacts& facts) {
  auto groups = groups_in(found);
  std::erase_if(groups, [&](const Numbering& group) { return !can_be_job(group, facts); });
  if (groups.empty()) return std::nullopt;
  const auto merit = [&](const Numbering& group) {
    const bool is_current = std::any_of(group.ranks.begin(), group.ranks.end(), [&](const auto& entry) {
      return facts.current.contains({entry.second.node, entry.second.found.pid});
    });
    return std::tuple{group.world_size, is_current, group.ranks.size()};
  };
  auto& best = *std::max_element(groups.begin(), groups.end(),
                                 [&](const auto& a, const auto& b) { return merit(a) < merit(b); });
  const bool are_commands = std::all_of(best.ranks.begin(), best.ranks.end(), [](const auto& entry) {
    return entry.first == entry.second.found.command && !entry.second.found.has_launcher;
  });
  if (are_commands && best.world_size == facts.commands) return std::nullopt;
  return std::move(best);
}

}  // namespace rankwatch
