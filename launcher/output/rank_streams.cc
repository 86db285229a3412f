#include "launcher/output/rank_streams.h"

#include "common/base/files.h"

namespace rankwatch {

RankStreams::RankStreams(const Context& context, Journal& journal, Fleet& fleet, Reporter& reporter,
                         const Recorder& record)
    : context_{context},
      journal_{journal},
      fleet_{fleet},
      reporter_{reporter},
      importer_{
          [this, record](Rank rank, const Event& event) { record(journal_.model().layout.node_of(rank), event); }} {}

void RankStreams::on(Node node, Output output) {
  const Rank rank = output.rank;
  if (!output.bytes.empty()) journal_.writer().append_to(log_file(rank, output.stream()), output.bytes);
  // What a rank prints once it has been told to stop, or has seen its peers stop, is no evidence.
  const auto& run = journal_.model().run;
  const bool is_evidence = !output.after_stop || run.was_stopped_for(StopCause::finished);
  const bool has_ended = output.bytes.empty();
  const auto bytes = is_evidence ? output.bytes : "";
  const auto stream = output.stream();
  reporter_.pass_on(node, std::move(output));
  if (!bytes.empty()) importer_.add(journal_.now(), rank, stream, bytes);
  // Output that was held back, or that passes through `tee`, may arrive after its rank's end.
  if (has_ended && run.ends.contains(rank)) settle(rank);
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
