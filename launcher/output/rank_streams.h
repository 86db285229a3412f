// The ranks' standard streams: their output is stored, read for evidence and shown, and rank 0 gets our input.
#pragma once

#include <functional>

#include "common/base/event_loop.h"
#include "diagnostics/import/output_importer.h"
#include "diagnostics/import/rare_line_finder.h"
#include "launcher/members/members.h"
#include "launcher/output/reporter.h"

namespace rankwatch {

class RankStreams {
 public:
  using Recorder = std::function<void(Node, const Event&)>;

  RankStreams(const Context& context, Journal& journal, Members& fleet, Reporter& reporter, const Recorder& record);

  // For a job that is taken over, before any output: goes on from what the model has of each stream.
  void continue_reading();
  void on(Node node, Output output);
  void on(Node node, const InputTaken& taken);
  void tick();
  // Records what the rank has printed so far, before its end is judged.
  void settle(Rank rank) { importer_.settle(journal_.now(), rank); }
  void settle(const RankEnded& end) { settle(end.is_found ? Rank{end.rank + kFirstOwnFile} : end.rank); }

 private:
  // False if nothing of it is new.
  bool drop_stored_part(Output& output);

  const Context& context_;
  Journal& journal_;
  Members& fleet_;
  Reporter& reporter_;
  OutputImporter importer_;
  RareLineFinder rare_lines_;
  int last_snapshot_ = 0;                // for which the rare lines have been recorded
  std::map<int, std::uint64_t> stored_;  // by an earlier coordinator, of each file
  Subscription reading_input_;
};

}  // namespace rankwatch
