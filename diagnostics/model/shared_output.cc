#include "diagnostics/model/shared_output.h"

#include <algorithm>
#include <csignal>

#include "common/records/run_directory.h"
#include "diagnostics/model/job_model.h"

namespace rankwatch {
namespace {

// A rank prints its error before it ends. `mp.spawn` prints it in its place, once it has ended the other ranks.
constexpr Millis kLongestExit = 30s;
constexpr Millis kLongestReprint = 40s;
constexpr Millis kLongestNoticing = 900ms;  // Open MPI sends SIGKILL a second after SIGTERM

Rank owner_of_file(int file) { return file / 2; }

bool is_own_file(int file) { return owner_of_file(file) >= kFirstOwnFile && owner_of_file(file) < kFirstSharedFile; }

std::optional<Rank> local_rank_on(const JobLayout& layout, Node node, int local) {
  for (const auto& [rank, pid] : layout.pids) {
    if (layout.node_of(rank) == node && local-- == 0) return rank;
  }
  return std::nullopt;
}

// Ray's driver prints what the workers of other nodes have said.
std::optional<Rank> rank_with_pid(const JobLayout& layout, Node node, Pid pid) {
  if (const auto rank = layout.rank_of(node, pid)) return rank;
  const auto has_it = [&](const auto& entry) { return entry.second == pid; };
  if (std::count_if(layout.pids.begin(), layout.pids.end(), has_it) != 1) return std::nullopt;
  return std::find_if(layout.pids.begin(), layout.pids.end(), has_it)->first;
}

std::optional<Rank> writer_of(const JobLayout& layout, Node node, int file, const LogSource& tags) {
  const Rank owner = owner_of_file(file);
  if (!layout.has_found_ranks()) return layout.has(owner) ? std::optional{owner} : std::nullopt;
  if (is_own_file(file) && layout.has(owner - kFirstOwnFile)) return owner - kFirstOwnFile;
  if (tags.rank && layout.has(*tags.rank)) return tags.rank;
  if (const auto rank = tags.pid != 0 ? rank_with_pid(layout, node, tags.pid) : std::nullopt) return rank;
  return tags.local ? local_rank_on(layout, node, *tags.local) : std::nullopt;
}

// The rank that an event is about: the one that printed it, or the one that its launcher names in it.
std::optional<Rank> subject_of(const JobLayout& layout, const LogEvent& event) {
  if (event.source.rank) return event.source.rank;
  if (event.named_ranks.size() == 1 && layout.has(event.named_ranks.front())) return event.named_ranks.front();
  return writer_of(layout, event.node.value_or(0), event.place.file, event.tags);
}

// The found ranks of the event's node that have failed about when it was printed, the first to end first.
std::vector<Rank> failed_around(const JobModel& model, const LogEvent& event, const RankSet& with_own_errors) {
  std::vector<Rank> ranks;
  for (const auto& [rank, end] : model.run.ends) {
    const bool may_have_printed = !end.event.after_our_signal && (end.event.failed() || end.event.lacks_status) &&
                                  (end.event.signal == 0 || end.event.signal == SIGABRT) &&
                                  !(end.event.sent_notices && event.has_traceback);
    if (may_have_printed && end.node == event.node && !with_own_errors.contains(rank) &&
        event.last.time >= end.time - kLongestExit && event.place.time <= end.time + kLongestReprint)
      ranks.push_back(rank);
  }
  std::stable_sort(ranks.begin(), ranks.end(),
                   [&](Rank a, Rank b) { return model.run.ends.at(a).time < model.run.ends.at(b).time; });
  return ranks;
}

}  // namespace

std::optional<Record> with_found_writer(const JobLayout& layout, const Record& record) {
  const Node node = record.node.value_or(0);
  const auto is_shared = [&](const LogPlace& place) {
    return layout.has_found_ranks() || owner_of_file(place.file) >= kFirstOwnFile;
  };
  const auto with = [&](Event event) { return std::optional{Record{record.time, record.node, std::move(event)}}; };
  if (const auto* printed = std::get_if<Printed>(&record.event); printed != nullptr && is_shared(printed->place)) {
    auto copy = *printed;
    copy.source = {.rank = writer_of(layout, node, copy.place.file, copy.tags)};
    return with(std::move(copy));
  }
  if (const auto* line = std::get_if<WatchdogLine>(&record.event); line != nullptr && is_shared(line->place)) {
    auto copy = *line;
    copy.rank = writer_of(layout, node, copy.place.file, {.rank = copy.tagged_rank}).value_or(-1);
    return with(std::move(copy));
  }
  if (const auto* dump = std::get_if<PrintedStacks>(&record.event); dump != nullptr && is_shared(dump->place)) {
    auto copy = *dump;
    copy.source = {.rank = writer_of(layout, node, copy.place.file, {})};
    return with(std::move(copy));
  }
  if (const auto* read = std::get_if<LogRead>(&record.event); read != nullptr && is_shared(read->end)) {
    auto copy = *read;
    copy.rank = writer_of(layout, node, copy.end.file, {});
    return with(std::move(copy));
  }
  return std::nullopt;
}

void reassign_output(OutputModel& output, const JobLayout& layout) {
  for (auto& [key, event] : output.events)
    event.source = {.rank = writer_of(layout, event.node.value_or(0), event.place.file, event.tags)};
  output.files_of_rank.clear();
  for (auto& [file, read] : output.files) {
    read.rank = writer_of(layout, 0, file, {});
    if (read.rank) output.files_of_rank[*read.rank].insert(file);
  }
  output.stacks.clear();
  output.timed_out_calls.clear();
  output.watchdog_counts.clear();
}

std::deque<LogEvent> untagged_errors_of_ranks(const JobModel& model, const std::vector<const LogEvent*>& events,
                                              const std::function<bool(Rank, const LogEvent&)>& has_left_program) {
  std::deque<LogEvent> copies;
  RankSet with_own_errors;
  const auto put_down_to = [&](Rank rank, const LogEvent& event) { copies.emplace_back(event).source.rank = rank; };
  std::vector<const LogEvent*> nameless;
  for (const auto* event : events) {
    const auto subject = subject_of(model.layout, *event);
    if (subject && event->has_traceback && !event->in_thread) with_own_errors.insert(*subject);
    if (subject && !event->source.rank) put_down_to(*subject, *event);
    // A launcher's traceback has no line of the user's, unless it quotes a rank's.
    const bool is_launchers = event->role() == MessageRole::aftermath || event->cause() == Cause::killed;
    if (!subject && !is_launchers) nameless.push_back(event);
  }
  // The preloaded library sends a copy of each traceback that a rank prints, and that copy has the rank.
  std::erase_if(nameless, [&](const LogEvent* event) {
    return std::any_of(events.begin(), events.end(), [&](const LogEvent* other) {
      return other->source.rank && other->has_traceback && other->node == event->node && other->text == event->text;
    });
  });
  for (const auto* event : nameless) {
    auto ranks = failed_around(model, *event, with_own_errors);
    if (is_complaint(event->role())) std::reverse(ranks.begin(), ranks.end());  // it is not from the first to end
    for (const Rank rank : event->is_uncaught&& ranks.empty() ? model.run.running : RankSet{}) {
      if (model.layout.node_of(rank) == event->node && !with_own_errors.contains(rank) &&
          has_left_program(rank, *event))
        ranks.push_back(rank);
    }
    ranks.resize(std::min(ranks.size(), static_cast<std::size_t>(std::max(event->count, 1))));
    for (const Rank rank : ranks) {
      put_down_to(rank, *event);
      if (event->is_uncaught && event->has_traceback) with_own_errors.insert(rank);
    }
  }
  return copies;
}

const Seen<RankEnded>* killed_as_job_failed(const JobModel& model) {
  const Seen<RankEnded>* killed = nullptr;
  for (const auto& [rank, end] : model.run.ends) {
    if (!end.event.is_found || end.event.signal != SIGKILL) continue;
    if (std::exchange(killed, &end) != nullptr) return nullptr;
  }
  const bool is_soon = killed != nullptr && killed->time <= model.run.now + kLongestNoticing;
  return is_soon && killed->event.after_our_signal ? killed : nullptr;
}

// Ray and pools of workers end their ranks with a signal when all is well, and Ray's then exit with status 1.
bool was_ended_by_launcher(const JobModel& model, const Seen<RankEnded>& end) {
  const auto& ends = model.run.ends;
  const auto& events = model.output.events;
  const auto is_ending = [](const LogEvent& event) {
    return (event.is_uncaught && event.error_type != "SystemExit") ||
           (event.signature != nullptr && event.signature->ends);
  };
  const auto is_of_a_rank = [&](const auto& entry) {
    return is_complaint(entry.second.role()) || (is_ending(entry.second) && subject_of(model.layout, entry.second));
  };
  const auto is_drivers_own = [&](const auto& entry) {
    const LogEvent& event = entry.second;
    return is_ending(event) && event.has_traceback && event.role() == MessageRole::cause &&
           event.place.time <= end.time;
  };
  const bool is_quiet =
      !model.commands.has_failure() &&
      std::none_of(events.begin(), events.end(), [&](const auto& entry) { return is_ending(entry.second); });
  const auto may_be_ordered = [&](const RankEnded& one) {
    return may_be_ended_by_launcher(one) ||
           (one.is_found && one.signal == 0 && one.code == 1 &&
            std::none_of(events.begin(), events.end(), is_of_a_rank) &&
            (is_quiet || (one.sent_notices && std::any_of(events.begin(), events.end(), is_drivers_own))));
  };
  if (!may_be_ordered(end.event)) return false;
  const auto fails_too = [&](const auto& entry) {
    return entry.second.event.failed() && !may_be_ordered(entry.second.event);
  };
  const auto is_reported = [&](const auto& entry) {
    return is_ending(entry.second) && subject_of(model.layout, entry.second) == end.event.rank;
  };
  const auto outlives_it = [&, limit = end.time + model.policy().hang_timeout](const auto& entry) {
    return (ends.contains(entry.first) ? ends.at(entry.first).time : model.run.latest) >= limit;
  };
  const auto passes_status_on = [&](const auto& entry) {
    return entry.second.node == end.node && end.event.signal == SIGKILL &&
           entry.second.event.code == end.event.status().shell_status();
  };
  return std::none_of(ends.begin(), ends.end(), fails_too) &&
         std::none_of(model.commands.ends.begin(), model.commands.ends.end(), passes_status_on) &&
         std::none_of(events.begin(), events.end(), is_reported) &&
         std::none_of(model.layout.pids.begin(), model.layout.pids.end(), outlives_it);
}

}  // namespace rankwatch
