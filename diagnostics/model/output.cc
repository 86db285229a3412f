#include "diagnostics/model/output.h"

#include <algorithm>

#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/knowledge/names.h"

namespace rankwatch {

std::string_view message_of(const Printed& error) {
  if (!error.text.starts_with(error.error_type)) return error.text;
  return trim(std::string_view{error.text}.substr(std::min(error.error_type.size() + 1, error.text.size())));
}

bool is_before(const LogPlace& a, const LogPlace& b) {
  return a.file == b.file ? a.line < b.line : a.time && b.time && *a.time < *b.time;
}

bool is_stop_in_log(const LogEvent& event) { return !event.place.time && is_stop_from_outside(event.signature); }

bool is_missing_command(const LogEvent& event) {
  return event.cause() == Cause::environment && event.weight <= kWeightOfMention && event.named_tasks.empty();
}

Signature::Blames blames_of(const LogEvent& event) {
  return event.signature != nullptr ? event.signature->blames : Signature::Blames::source;
}

RankSet culprits_of(const LogEvent& event) {
  if (blames_of(event) != Signature::Blames::source) return {};
  if (event.raised_on) return {*event.raised_on};
  if (event.named_ranks.empty() && event.source.rank) return {*event.source.rank};
  return {event.named_ranks.begin(), event.named_ranks.end()};
}

bool is_from_data_loader(const LogEvent& event) {
  const auto call = library_call(event.frames);
  return std::any_of(call.begin(), call.end(),
                     [](const Frame& frame) { return contains(frame.file, "torch/utils/data/"); });
}

bool is_from_library(const LogEvent& event) {
  if (is_from_data_loader(event)) return false;
  return event.frames.empty() || starts_with_listed(event.error_type, "error-types-of-libraries") ||
         mentions_any(lower_case(event.text + event.reason), "words-of-communication-libraries") ||
         any_has_trait(library_call(event.frames), FrameTrait::communicates);
}

void OutputModel::add(std::optional<Node> node, const Printed& printed, OwnPackages& packages) {
  const auto reading = reading_of(printed);
  // A message that an earlier release knew may have been dropped from the table.
  if (reading.weight == 0) return;
  auto& event = events[{printed.place.file, printed.number}];
  event = {printed, reading.message.signature, reading.weight, reading.is_uncaught, node};
  event.is_known_by_reason =
      reading.message.is_in_reason && event.role() == MessageRole::cause && printed.reason_place.line != 0;
  packages.learn_from(event.outermost);
  packages.mark(event.frames);
}

void OutputModel::fold(Origin /*origin*/, const LogRead& event) {
  files[event.end.file] = event;
  if (event.rank) files_of_rank[*event.rank].insert(event.end.file);
}

void OutputModel::fold(Origin /*origin*/, const PrintedStacks& event) {
  if (!event.process.threads.empty()) stacks[{event.place.file, event.number}] = event;
}

void OutputModel::fold(Origin /*origin*/, const WatchdogLine& event) {
  auto& lines = event.call ? timed_out_calls : watchdog_counts;
  // In a log a rank's first line tells most. A live rank's line comes again only if the rank has worked since.
  if (event.place.time || !lines.contains(event.rank)) lines[event.rank] = event;
}

void OutputModel::fold(Origin /*origin*/, const StallNotice& event) { add_bounded(stall_notices, event); }
void OutputModel::fold(Origin /*origin*/, const PrintedReport& event) { report = event; }
void OutputModel::fold(Origin /*origin*/, const LogsEnded& event) { logs = event; }
void OutputModel::fold(Origin /*origin*/, const EarlierLaunches& event) { add_bounded(earlier_launches, event); }

void OutputModel::forget_events() {
  events.clear();
  stacks.clear();
  timed_out_calls.clear();
  watchdog_counts.clear();
  stall_notices.clear();
}

const LogPlace& OutputModel::end_of(const LogPlace& place) const {
  const auto found = files.find(place.file);
  return found != files.end() && found->second.end.line >= place.line ? found->second.end : place;
}

std::vector<const LogRead*> OutputModel::streams_of(Rank rank) const {
  std::vector<const LogRead*> streams;
  if (!files_of_rank.contains(rank)) return streams;
  for (const int file : files_of_rank.at(rank)) streams.insert(streams.begin(), &files.at(file));
  return streams;
}

}  // namespace rankwatch
