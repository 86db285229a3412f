#include "diagnostics/model/job_model.h"

#include <algorithm>
#include <variant>

#include "common/base/strf.h"
#include "diagnostics/import/output_importer.h"
#include "diagnostics/model/shared_output.h"
#include "diagnostics/model/stacks/rank_state.h"

namespace rankwatch {
namespace {

Origin origin_of(const Record& record) { return {record.time, record.node.value_or(0)}; }

}  // namespace

void JobSetup::fold(Origin origin, const NcclSaid& event) {
  if (!event.transport.empty()) nccl_transports[origin.node].insert(event.transport);
}

JobModel::JobModel(Manifest job)
    : manifest{std::move(job)},
      coverage{.exits = !manifest.is_attached()},
      layout{manifest},
      commands{.layout = JobLayout{manifest}},
      timelines{manifest.policy},
      snapshots{manifest} {
  packages_.learn_from(manifest.command);
}

JobModel model_of(const ImportedLogs& logs) {
  JobModel model{logs.manifest};
  model.coverage = {.progress = false, .exits = false};
  for (const auto& record : logs.records) model.add(record);
  return model;
}

template <typename Event>
void JobModel::fold_into_parts(const Record& record, const Event& event) {
  const auto fold_into = [&](auto& part) {
    if constexpr (requires { part.fold(Origin{}, event); }) part.fold(origin_of(record), event);
  };
  fold_into(layout);
  fold_into(run);
  fold_into(timelines);
  fold_into(snapshots);
  fold_into(calls);
  fold_into(output);
  fold_into(setup);
  fold_into(program);
}

bool Commands::has_failure() const {
  return std::any_of(ends.begin(), ends.end(), [this](const auto& entry) {
    return entry.second.event.failed() && entry.second.time >= attempt_began_at;
  });
}

std::vector<PastAttempt> JobModel::past_attempts() const {
  auto attempts = manifest.attempts;
  attempts.insert(attempts.end(), relaunches.begin(), relaunches.end());
  return attempts;
}

RankSet JobModel::unseen_ranks() const {
  if (std::ssize(run.running) == layout.world_size()) return {};
  auto unseen = layout.all_but(run.running);
  std::erase_if(unseen, [this](Rank rank) { return run.ends.contains(rank); });
  return unseen;
}

void JobModel::add(const Record& record) {
  run.latest = std::max(run.latest, record.time);
  if (!note_command(record)) return;
  const auto reassigned = with_found_writer(layout, record);
  // A watchdog's line says something only of the rank that has written it.
  if (const auto* line = reassigned ? std::get_if<WatchdogLine>(&reassigned->event) : nullptr;
      line != nullptr && line->rank < 0)
    return;
  fold(reassigned ? *reassigned : record);
}

bool JobModel::note_command(const Record& record) {
  const auto origin = origin_of(record);
  if (const auto* launch = std::get_if<Launched>(&record.event); launch != nullptr && coverage.progress)
    commands.layout.fold(origin, *launch);
  if (const auto* start = std::get_if<RankStarted>(&record.event)) {
    if (!start->is_found) {
      commands.layout.fold(origin, *start);
      commands.ends.erase(start->rank);
    }
    return start->is_found == layout.has_found_ranks();
  }
  const auto* end = std::get_if<RankEnded>(&record.event);
  if (end == nullptr) return true;
  if (end->is_found) return layout.has_found_ranks() && layout.has(end->rank);
  auto& kept = commands.ends.try_emplace(end->rank, Seen<RankEnded>{origin.time, origin.node, *end}).first->second;
  kept.event.last_errors = std::string{};
  if (layout.has_found_ranks() && end->failed()) {
    if (!run.is_over()) stalls.before(*this, record);
    run.note_failure();
  }
  return !layout.has_found_ranks();
}

void JobModel::fold(const Record& record) {
  if (!run.is_over()) {
    run.now = run.latest;
    // That no movement was seen while nobody looked is no stall.
    if (run.unwatched_since) timelines.note_movement(record.time);
    stalls.before(*this, record);
  }
  if (const auto* started = std::get_if<RankStarted>(&record.event); started != nullptr && !layout.has(started->rank))
    return;
  std::visit(
      [&](const auto& event) {
        fold_into_parts(record, event);
        apply(record, event);
      },
      record.event);
}

void JobModel::apply(const Record& record, const Launched& /*event*/) { timelines.note_movement(record.time); }

// All that is kept by rank starts anew. What is known of nodes stays, and so does this attempt's output.
void JobModel::apply(const Record& record, const RanksFound& event) {
  if (!run.launched || run.stopping) return;
  if (event.ended_attempt) {
    add_bounded(relaunches, *event.ended_attempt);
    commands.attempt_began_at = record.time;
    output.forget_events();
    steps = {};
  }
  layout = commands.layout;
  if (event.world_size > 0) layout.renumber(event.world_size);
  run.forget_ranks(event.ended_attempt.has_value());
  timelines = Timelines{policy()};
  timelines.note_movement(record.time);
  stalls = {};
  snapshots = SnapshotStore{manifest};
  calls = {};
  profiles = {};
  if (event.world_size > 0 || event.ended_attempt) time = {};
  memory = {};
  reassign_output(output, layout);
  if (layout.has_found_ranks()) return;
  for (const auto& [rank, pid] : layout.pids) {
    if (!commands.ends.contains(rank)) run.running.insert(rank);
  }
  for (const auto& [rank, end] : commands.ends) {
    if (end.time >= commands.attempt_began_at) run.fold({end.time, end.node}, end.event);
  }
}

void JobModel::apply(const Record& record, const Joined& event) {
  const auto origin = origin_of(record);
  if (origin.node >= std::ssize(manifest.nodes)) manifest.nodes.resize(origin.node + 1);
  manifest.nodes[origin.node].host = event.host;
  commands.layout.fold(origin, event);
}

void JobModel::apply(const Record& record, const CopyLeft& /*event*/) {
  const Node node = origin_of(record).node;
  run.silent.erase(node);
  run.silent_later.erase(node);
  if (run.is_over()) return;
  std::erase_if(run.running, [&](Rank rank) { return layout.node_of(rank) == node; });
  timelines.note_movement(record.time);
}

void JobModel::apply(const Record& record, const RankEnded& event) {
  import_kept_errors(record, event.rank, Stream::errors, event.last_errors);
  if (!run.is_over()) timelines.note_movement(record.time);
}

void JobModel::apply(const Record& record, const NodeBack& /*event*/) {
  if (!run.is_over()) timelines.note_movement(record.time);
}

void JobModel::apply(const Record& record, const NodeLost& event) {
  if (run.stopping) apply(record, Warning{"it was lost while the job was stopping: " + event.why});
}

void JobModel::apply(const Record& record, const Counters& event) {
  if (run.is_over()) return;
  timelines.add(record.time, event);
  memory.add(record.time, event);
  tcp_use.add(origin_of(record).node, event, timelines, layout);
}

void JobModel::apply(const Record& record, const StackPoll& event) {
  if (run.is_over()) return;
  for_each_rank(event.stacks, [&](RankStacks& rank) {
    packages_.learn_and_mark(rank);
    timelines.add(record.time, state_of_rank(rank));
  });
  if (!event.stacks.ranks.empty()) return;
  // The first release stored only what it had made of the stacks.
  for (const auto& state : event.ranks) timelines.add(record.time, state);
}

void JobModel::apply(const Record& record, const ProfileSummary& event) {
  // Under a limit on bandwidth, slowness is what the user asked for.
  const bool was_limited = std::any_of(setup.limits.begin(), setup.limits.end(),
                                       [](const Seen<Limited>& one) { return !one.event.limits.empty(); });
  if (run.is_over()) return;
  if (!was_limited && !event.is_off_pace) profiles.add(record.time, event, packages_);
  time.add(classify_round(record.time, event, packages_, time.places), steps);
}

void JobModel::apply(const Record& record, const Steps& event) {
  steps.add(record.time, event, policy().hang_timeout);
  time.catch_up(steps);
}

void JobModel::apply(const Record& /*record*/, const PolicyChanged& event) { manifest.policy = event.policy; }

void JobModel::apply(const Record& /*record*/, const Limited& event) {
  if (!event.limits.empty()) profiles = {};
}

void JobModel::apply(const Record& record, const Stacks& event) {
  auto stacks = event;
  for (auto& rank : stacks.ranks) {
    packages_.learn_and_mark(rank);
    if (contains(rank.last_errors, "Traceback") && !run.ends.contains(rank.rank))
      import_kept_errors(record, rank.rank, Stream::errors, rank.last_errors);
  }
  snapshots.add(origin_of(record), std::move(stacks));
}

void JobModel::apply(const Record& record, const Health& event) {
  if (!run.stopping) devices.add(origin_of(record), event, run.is_over());
}

void JobModel::apply(const Record& record, const Xid& event) {
  if (!run.stopping) devices.add(origin_of(record), event, std::nullopt);
}

void JobModel::apply(const Record& record, const PrintedXid& event) {
  devices.add(origin_of(record), event.xid, event.place);
}

void JobModel::apply(const Record& record, const Printed& event) { output.add(record.node, event, packages_); }

void JobModel::apply(const Record& record, const NcclSaid& event) {
  if (event.warning.empty() || run.stopping) return;
  import_kept_errors(record, event.rank, Stream::output,
                     kept_warnings_[event.rank] += "NCCL WARN " + event.warning + "\n");
}

void JobModel::apply(const Record& record, const Warning& event) {
  add_bounded(warnings, record.node ? strf("{}: {}", layout.host_of(*record.node), event.text) : event.text);
}

// The first release made no records of output. It kept the end of each rank's standard error, and NCCL's warnings.
void JobModel::import_kept_errors(const Record& record, Rank rank, Stream stream, const std::string& text) {
  if (text.empty() || !layout.has(rank) || run.launched->event.imports_output) return;
  const auto events = import_kept_text(rank, stream, text);
  const int file = std::get<LogRead>(events.back()).end.file;
  output.events.erase(output.events.lower_bound({file, 0}), output.events.lower_bound({file + 1, 0}));
  for (const auto& event : events) {
    if (const auto* printed = std::get_if<Printed>(&event)) output.add(record.node, *printed, packages_);
    std::visit([&](const auto& one) { fold_into_parts(record, one); }, event);
  }
}

}  // namespace rankwatch
