#include "diagnostics/rules/exit/untagged_culprits.h"

#include <algorithm>

#include "diagnostics/knowledge/names.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLongestNameOfRank = 11;
constexpr std::int64_t kLinesOfLateOutput = 2;

bool is_copy_of(const LogEvent& lead, const LogEvent& other) {
  if (other.source.rank) return false;
  // Ranks that fail together may tear such a message from its traceback.
  if (other.gpu && lead.gpu && other.gpu != lead.gpu) return true;
  return other.has_traceback && other.text == lead.text && other.is_uncaught && lead.is_uncaught;
}

// A copy may be an event of its own, as that of a chain of errors is. Those after the launcher's own error are of a
// later launch.
int copies_of(const Situation& situation, const LogEvent& lead, const Errors& alike) {
  const auto report = std::find_if(situation.events.begin(), situation.events.end(), [&](const LogEvent* event) {
    return is_before(lead.place, event->place) && mentions_any(event->error_type, "errors-of-launchers");
  });
  int copies = 0;
  for (const auto* error : alike) {
    const auto& event = *error->event;
    const bool is_later = report != situation.events.end() && is_before((*report)->last, event.place);
    if (&event == &lead || (is_copy_of(lead, event) && !is_later)) copies += event.count;
  }
  return copies;
}

// An error without a tag is that of the ranks which the launcher saw fail, if it came once for each of them.
RankSet reported_failures(const Situation& situation, const LogEvent& cause, int copies) {
  if (cause.is_mixed && copies == 1) return {};
  RankSet ranks;
  bool has_untagged_victim = false;
  for (const auto* event : situation.events) {
    if (event->place.file != cause.place.file) continue;
    if (is_complaint(event->role()) && !event->source.rank) {
      if (copies > 1 || event->place.line < cause.place.line) return {};
      // The launcher has named its failed rank before any other rank noticed.
      if (ranks.size() == 1 && !has_untagged_victim) break;
      has_untagged_victim = true;
    }
    if (event->signature == nullptr || !event->signature->ends) continue;
    // srun may report a task's end before it has passed on the task's last lines.
    if (event->place.line < cause.place.line - (event->named_tasks.empty() ? 0 : kLinesOfLateOutput)) continue;
    // A launcher kills the ranks that are left.
    if (event->cause() == Cause::killed && cause.cause() != Cause::killed && cause.cause() != Cause::host_oom) continue;
    // This line of torchrun's names only the first of its node's ranks to fail, and its table lists the others.
    if (copies == 1 || !event->named_tasks.empty()) ranks.merge(culprits_of(*event));
  }
  // A victim notices only when the culprit is nearly gone. So if just one rank has ended by itself, it is the culprit.
  const auto& listed = situation.model.output.logs.failed;
  if ((copies > 1 && situation.model.output.earlier_launches.empty()) || has_untagged_victim)
    ranks.insert(listed.begin(), listed.end());
  std::erase_if(ranks, [&](Rank rank) { return situation.first_complaints.contains(rank); });
  return std::ssize(ranks) == copies ? ranks : RankSet{};
}

// On one node, each rank uses the GPU with its own number. Where each rank sees one GPU alone, all call theirs GPU 0.
RankSet ranks_of_named_gpus(const Situation& situation, const Errors& alike) {
  const auto& layout = situation.model.layout;
  const auto nodes = layout.nodes_of(layout.all_but({}));
  const bool is_on_one_node =
      situation.model.output.logs.is_on_one_node || (nodes.size() == 1 && !layout.host_of(*nodes.begin()).empty());
  if (!is_on_one_node || layout.world_size() < 2) return {};
  RankSet ranks;
  for (const auto* error : alike) {
    const auto& event = *error->event;
    if (!event.gpu) continue;
    const bool is_second_on_first_gpu = *event.gpu == 0 && (event.count > 1 || ranks.contains(0));
    if (!layout.has(*event.gpu) || is_second_on_first_gpu || event.source.pid != 0 || event.source.task) return {};
    ranks.insert(*event.gpu);
  }
  return ranks;
}

// The rank that such lines name, if they name just one.
template <typename Test>
RankSet lone_rank_named(const Situation& situation, const LogEvent& cause, const Test& test) {
  RankSet ranks;
  for (const auto* event : situation.events) {
    if (event->place.file == cause.place.file && test(*event)) ranks.merge(culprits_of(*event));
  }
  return ranks.size() == 1 ? ranks : RankSet{};
}

// Its peers say that a rank has stopped answering, or a launcher names the signal that ended it.
bool names_rank_that_died_of(const LogEvent& event, Cause cause) {
  if (event.signature == nullptr || !event.signature->ends) return false;
  return event.cause() == cause || (event.cause() == Cause::unknown && event.weight > kWeightOfStatus);
}

// Without torchrun, the job's store lives in rank 0. So if the others lose the store right after a process has ended,
// that process was rank 0. A launcher that stops rank 0 because another rank has failed would have the same effect.
bool has_taken_store_down(const Situation& situation, const LogEvent& cause) {
  const auto& events = situation.events;
  const auto is_launchers = [](const LogEvent* event) {
    return mentions_any(event->error_type, "errors-of-launchers") ||
           mentions_any(event->text, "words-of-deepspeeds-report");
  };
  const auto next = std::find_if(events.begin(), events.end(),
                                 [&](const LogEvent* event) { return is_before(cause.last, event->place); });
  return next != events.end() && (*next)->place.file == cause.place.file && (*next)->source.rank != 0 &&
         mentions_any((*next)->text, "words-of-a-lost-store") &&
         std::none_of(events.begin(), events.end(), is_launchers);
}

}  // namespace

RankSet culprits_of_untagged(const Situation& situation, const LogEvent& lead, const Errors& alike) {
  const bool is_of_a_rank = blames_of(lead) == Signature::Blames::source;
  const bool is_told_by_rank = lead.weight >= kWeightOfMention || lead.cause() == Cause::exception;
  const bool came_once = lead.count == 1 && !lead.is_mixed && alike.size() == 1;
  const bool is_of_a_process = blames_of(lead) != Signature::Blames::none;
  const bool is_signal = is_of_a_process && (lead.cause() == Cause::crash || lead.cause() == Cause::killed);
  RankSet ranks;
  if (is_of_a_rank && is_told_by_rank) ranks = reported_failures(situation, lead, copies_of(situation, lead, alike));
  if (ranks.empty() && lead.gpu) ranks = ranks_of_named_gpus(situation, alike);
  if (ranks.empty() && is_signal && lead.count == 1) {
    ranks = lone_rank_named(situation, lead,
                            [&](const LogEvent& event) { return names_rank_that_died_of(event, lead.cause()); });
  }
  const bool has_ended_process = lead.is_uncaught || ends_child_process(lead);
  if (ranks.empty() && came_once && (is_signal || (is_of_a_rank && is_told_by_rank && has_ended_process)))
    ranks = lone_silent_rank(situation);
  if (ranks.empty() && came_once && is_of_a_rank && has_ended_process && has_taken_store_down(situation, lead))
    ranks = {0};
  // The others go on to a barrier, which names the rank that never came.
  if (ranks.empty() && is_of_a_process && has_ended_process && lead.count == 1 && !lead.is_mixed) {
    ranks = lone_rank_named(situation, lead, [&](const LogEvent& event) {
      return event.signature != nullptr && event.signature->waited && !event.named_ranks.empty() &&
             is_before(lead.last, event.place);
    });
  }
  // Slurm says that the kernel killed a process, and the launcher says which rank was killed.
  if (ranks.empty() && lead.cause() == Cause::host_oom)
    ranks = lone_rank_named(situation, lead, [](const LogEvent& event) { return event.cause() == Cause::killed; });
  return ranks;
}

bool is_first_of_several(const Situation& situation, const LogEvent& lead, const Errors& alike) {
  const auto& events = situation.events;
  const auto tells_of_more = [&](const LogEvent* event) {
    return is_before(lead.place, event->place) && mentions_any(event->text, "words-of-further-failed-ranks");
  };
  if (mentions_any(lead.text, "words-of-an-abort-by-open-mpi"))
    return std::any_of(events.begin(), events.end(), tells_of_more);
  const auto report = std::find_if(events.begin(), events.end(), [&](const LogEvent* event) {
    return is_before(lead.last, event->place) && mentions_any(event->text, "words-of-mpiruns-first-failure");
  });
  if (report == events.end() || (*report)->count > 1) return false;
  // Several libraries may report one process's crash, so only their pids tell how many have crashed.
  if (lead.cause() != Cause::crash) return lead.count > 1;
  std::set<std::pair<std::string, Pid>> processes;
  for (const auto* error : alike) {
    const auto& event = *error->event;
    if (event.source.pid != 0 && event.signature == lead.signature && is_before(event.place, (*report)->place))
      processes.emplace(event.source.host, event.source.pid);
  }
  return processes.size() > 1;
}

// A line may be quoted several times, so only the words with which a rank names itself tell the ranks apart.
RankSet rank_named_by_most(const Errors& alike) {
  std::map<Rank, std::set<std::string_view>> tellers;
  for (const auto* error : alike) {
    const std::string_view text = error->event->text;
    const auto teller = text.substr(std::min(text.find("Rank "), text.size()), kLongestNameOfRank);
    for (const Rank rank : error->event->awaited) tellers[rank].insert(teller);
  }
  std::erase_if(tellers, [](const auto& entry) { return entry.second.size() < 2; });
  return tellers.size() == 1 ? RankSet{tellers.begin()->first} : RankSet{};
}

RankSet lone_silent_rank(const Situation& situation) {
  const auto complaining = situation.complaining_ranks();
  const auto silent = situation.model.layout.all_but(complaining);
  return silent.size() == 1 && !complaining.empty() ? silent : RankSet{};
}

}  // namespace rankwatch
