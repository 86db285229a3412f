#include "launcher/launch/attachment.h"

#include <re2/re2.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/strf.h"

namespace rankwatch {

void check_pattern(const std::string& pattern) {
  if (const RE2 expression{pattern, RE2::Quiet}; !expression.ok())
    throw Error{strf("'{}' is not a regular expression: {}", pattern, expression.error())};
}

Attachment choose_ranks(const std::map<Node, std::vector<ForeignProcess>>& found, const std::string& pattern) {
  const RE2 expression{pattern, RE2::Quiet};
  const auto is_match = [&](const ForeignProcess& process) {
    return RE2::PartialMatch(process.command, expression) ||
           (process.is_in_group && RE2::PartialMatch(process.parent_command, expression));
  };
  Attachment attachment;
  std::vector<std::pair<Node, ForeignProcess>> matches;
  // Nodes that are containers of one machine may all see one another's processes.
  const bool any_outside_container = std::any_of(found.begin(), found.end(), [&](const auto& node) {
    return std::any_of(node.second.begin(), node.second.end(),
                       [&](const ForeignProcess& process) { return !process.in_container && is_match(process); });
  });
  int innermost = 0;
  for (const auto& [node, processes] : found) {
    for (const auto& process : processes) {
      if ((process.in_container && any_outside_container) || !is_match(process)) continue;
      if (!process.rank) ++attachment.unreadable[node];
      if (!process.rank || *process.rank < 0 || *process.rank >= kMostRanks) continue;
      matches.emplace_back(node, process);
      innermost = std::max(innermost, process.nesting);
    }
  }
  // A group's members are ranks. So are processes that are numbered as they are, and have not joined the group yet.
  const auto member =
      std::find_if(matches.begin(), matches.end(), [](const auto& match) { return match.second.is_in_group; });
  const int group_size = member != matches.end() ? member->second.world_size : 0;
  std::erase_if(matches, [&](const auto& match) {
    const auto& process = match.second;
    return !process.is_in_group &&
           (process.nesting < innermost || (group_size > 0 && process.world_size != group_size));
  });
  if (matches.empty() && !attachment.unreadable.empty())
    throw Error{strf("the processes that match '{}' may not be read", pattern),
                "attach as the user who runs the job, or as root"};
  if (matches.empty())
    throw Error{strf("no process that matches '{}' is a rank", pattern),
                "a rank is a process with RANK, OMPI_COMM_WORLD_RANK, PMI_RANK or SLURM_PROCID among its variables, "
                "or a member of PyTorch's default group"};

  std::set<std::tuple<Node, Pid, std::optional<Rank>>> pids;
  for (const auto& [node, process] : matches) pids.emplace(node, process.pid, process.rank);
  for (const auto& [node, process] : matches) {
    if (process.job != matches.front().second.job)
      throw Error{strf("'{}' matches the ranks of more than one job", pattern),
                  "make it match an argument that only one of them has"};
    // A rank's children have its variables too.
    if (!pids.contains({node, process.parent, process.rank}))
      attachment.ranks.try_emplace(*process.rank, node, process);
    attachment.world_size =
        std::max({attachment.world_size, std::min(process.world_size, kMostRanks), *process.rank + 1});
  }
  return attachment;
}

}  // namespace rankwatch
