#include "diagnostics/model/job_model.h"

#include <algorithm>
#include <variant>

#include "common/base/strf.h"
#include "diagnostics/import/output_importer.h"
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
}

void JobModel::add(const Record& record) {
  run.latest = std::max(run.latest, record.time);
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
  if (!run.is_over() && !was_limited) profiles.add(record.time, event, packages_);
}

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
