#include "launcher/output/rank_streams.h"

#include "common/base/files.h"
#include "common/base/line_count.h"
#include "common/records/stored_log.h"

namespace rankwatch {
namespace {

Node node_of_streams(const JobModel& model, Rank number) {
  return number < kFirstOwnFile ? model.commands.layout.node_of(number) : model.layout.node_of(number % kMostRanks);
}

}  // namespace

RankStreams::RankStreams(const Context& context, Journal& journal, Members& fleet, Reporter& reporter,
                         const Recorder& record)
    : context_{context},
      journal_{journal},
      fleet_{fleet},
      reporter_{reporter},
      importer_{
          [this, record](Rank rank, const Event& event) { record(node_of_streams(journal_.model(), rank), event); }} {}

void RankStreams::continue_reading() {
  const auto& output = journal_.model().output;
  const auto note = [&](const LogPlace& place, int first_number) {
    importer_.continue_after(place.file / 2, place.file % 2 == 0 ? Stream::output : Stream::errors, place,
                             first_number);
  };
  for (const auto& [file, read] : output.files)
    note({file, read.end.line, read.end.steps, read.end.plain_lines, read.last_step_time}, 0);
  for (const auto& [key, event] : output.events) note(event.last, event.number + 1);
  for (const auto& [key, dump] : output.stacks) note(dump.place, dump.number + 1);
}

// The last coordinator may have stored output that it had not yet acknowledged.
bool RankStreams::drop_stored_part(Output& output) {
  const auto [stored, is_first] = stored_.try_emplace(file_of(output.rank, output.stream()));
  if (is_first)
    stored->second = StoredLog{context_.job.run_directory + "/" + log_file(output.rank, output.stream())}.end();
  if (output.bytes.empty() || output.offset > stored->second) return true;
  const auto known = output.bytes.substr(0, stored->second - output.offset);
  const LogPlace end{.line = output.lines + count_line_ends(known)};
  importer_.continue_after(output.rank, output.stream(), end, 0);
  output.bytes.erase(0, known.size());
  return !output.bytes.empty();
}

void RankStreams::on(Node node, Output output) {
  if (context_.job.is_running && !drop_stored_part(output)) return;
  const Rank rank = output.rank;
  if (!output.bytes.empty()) journal_.writer().append_to(log_file(rank, output.stream()), output.bytes);
  // What a rank prints once it has been told to stop, or has seen its peers stop, is no evidence.
  const auto& run = journal_.model().run;
  const bool is_evidence = !output.after_stop || run.was_stopped_for(StopCause::finished);
  const bool has_ended = output.bytes.empty();
  const auto bytes = is_evidence ? output.bytes : "";
  const auto stream = output.stream();
  if (rank < kFirstOwnFile) reporter_.pass_on(node, std::move(output));
  if (journal_.model().layout.has_found_ranks()) importer_.share_streams();
  if (!bytes.empty()) importer_.add(journal_.now(), rank, stream, bytes);
  // A coordinator that has taken over does not know what the other ranks have printed before.
  if (!context_.job.is_running) rare_lines_.add(journal_.now(), rank, stream, bytes);
  // Output that was held back, or that passes through `tee`, may arrive after its rank's end.
  if (has_ended && journal_.model().commands.ends.contains(rank)) settle(rank);
}

void RankStreams::tick() {
  importer_.tick(journal_.now());
  const auto& model = journal_.model();
  if (model.snapshots.all().empty() || model.run.stopping) return;
  const auto& asked = model.snapshots.all().rbegin()->second.asked;
  if (std::exchange(last_snapshot_, asked.snapshot) == asked.snapshot || asked.occasion == Occasion::user ||
      model.layout.world_size() < 2)
    return;
  if (auto rare = rare_lines_.rare_lines(); !rare.lines.empty() || !model.program.rare_lines.empty())
    journal_.record({}, std::move(rare));
}

void RankStreams::on(Node node, const InputTaken& /*taken*/) {
  if (context_.input < 0) return fleet_.send(node, Input{});
  reading_input_ = context_.loop.on_readable(context_.input, [this, node] {
    const auto bytes = read_some(context_.input);
    if (!bytes) return;
    reading_input_.reset();
    fleet_.send(node, Input{*bytes});
  });
}

}  // namespace rankwatch
