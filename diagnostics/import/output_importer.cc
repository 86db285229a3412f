#include "diagnostics/import/output_importer.h"

#include <algorithm>
#include <deque>
#include <utility>
#include <variant>

#include "common/base/line_count.h"
#include "diagnostics/import/line_reader.h"
#include "diagnostics/import/line_splitter.h"
#include "diagnostics/knowledge/names.h"

namespace rankwatch {
namespace {

constexpr std::int64_t kCarefulLinesOfStream = 200;
// Reading takes up to a second for 20 MB, and the coordinator has other work.
constexpr std::int64_t kBytesPerSecond = 4 << 20;
constexpr std::int64_t kMostSavedBytes = 4 * kBytesPerSecond;
constexpr std::size_t kKeptWhenBehind = 32 << 10;
constexpr Millis kShortestGap = 1s;
constexpr Millis kLongestGap = 2min;
// No rule counts further than this from an error.
constexpr std::int64_t kMostCountedLines = 2048;
constexpr std::int64_t kStepsThatOutdateALine = 3;
constexpr int kMostBenchmarkRows = 100;  // a looping benchmark prints rows without end

// The stream says whose line it is. Numbers in the text belong to a launcher that the rank itself has started, and are
// kept beside that. While a stream has an owner, the owner's number in the text cannot be told from no tag at all.
void attribute(Event& event, Rank rank, bool has_owner = true) {
  if (auto* printed = std::get_if<Printed>(&event)) {
    printed->tags = std::exchange(printed->source, {.rank = rank});
    if (has_owner && printed->tags.rank == rank) printed->tags.rank.reset();
  }
  if (auto* dump = std::get_if<PrintedStacks>(&event)) dump->source = {.rank = rank};
  if (auto* line = std::get_if<WatchdogLine>(&event)) line->tagged_rank = std::exchange(line->rank, rank);
}

class StreamReader {
 public:
  StreamReader(ImportContext& context, Rank rank, Stream stream)
      : lines{context, file_of(rank, stream), {.rank = rank}, kCarefulLinesOfStream},
        splitter{[this](std::string_view line, bool redraws) {
          const auto steps = lines.place.steps;
          lines.add(line, redraws);
          if (lines.place.steps != steps || redraws || trim(line).empty() || mentions_any(line, "words-of-nsys"))
            return;
          last_line.assign(line.substr(0, 300));
          steps_at_last_line = steps;
        }} {}
  StreamReader(const StreamReader&) = delete;
  StreamReader& operator=(const StreamReader&) = delete;

  // Keeps the last lines for later, and counts those that it drops.
  std::int64_t put_off(std::string_view bytes) {
    unread += bytes;
    if (unread.size() <= 2 * kKeptWhenBehind) return 0;
    const auto cut = unread.size() - kKeptWhenBehind;
    const auto dropped = count_line_ends(std::string_view{unread}.substr(0, cut));
    unread.erase(0, cut);
    lines.place.line += dropped;
    return dropped;
  }

  LineReader lines;
  LineSplitter splitter;
  std::string unread;
  Millis unread_at{};
  std::string last_line;  // that was no step
  std::int64_t steps_at_last_line = 0;
  int first_number = 0;
};

}  // namespace

class OutputImporter::RankOutput {
 public:
  RankOutput(ImportContext& context, Rank rank)
      : rank_{rank}, output_{context, rank, Stream::output}, errors_{context, rank, Stream::errors} {}

  void continue_after(Stream stream, const LogPlace& end, int first_number) {
    auto& reader = reader_of(stream);
    reader.lines.place.line = std::max(reader.lines.place.line, end.line);
    reader.first_number = std::max(reader.first_number, first_number);
    steps_ = std::max(steps_, end.steps);
    plain_lines_ = std::max(plain_lines_, end.plain_lines);
    recorded_ = {.steps = steps_, .plain_lines = plain_lines_};
    if (first_number > 0) at_last_error_ = recorded_;
    if (first_number == 0 && end.time) last_step_time_ = end.time;
  }

  void share() {
    output_.lines.forget_owner();
    errors_.lines.forget_owner();
  }

  void put_off(Millis time, Stream stream, std::string_view bytes) {
    plain_lines_ += reader_of(stream).put_off(bytes);
    reader_of(stream).unread_at = time;
  }

  void read(Millis time, Stream stream, std::string_view bytes) {
    with_counts(reader_of(stream), time, [&](LineSplitter& splitter) { splitter.add(bytes); });
  }

  // Returns how many bytes that were.
  std::int64_t catch_up() {
    const auto size = std::ssize(output_.unread) + std::ssize(errors_.unread);
    for (const auto stream : {Stream::output, Stream::errors}) {
      auto& reader = reader_of(stream);
      if (!reader.unread.empty()) read(reader.unread_at, stream, std::exchange(reader.unread, {}));
    }
    return size;
  }

  void finish_lines(Millis time) {
    for (auto* reader : {&output_, &errors_})
      with_counts(*reader, time, [](LineSplitter& splitter) { splitter.finish(); });
  }

  [[nodiscard]] bool is_behind() const { return !output_.unread.empty() || !errors_.unread.empty(); }
  [[nodiscard]] bool has_notes() const { return output_.lines.has_notes() || errors_.lines.has_notes(); }

  [[nodiscard]] bool is_due(Millis time) const {
    if (output_.lines.has_news() || errors_.lines.has_news()) return true;
    if (has_notes()) return time - recorded_at_ >= std::clamp<Millis>(time / 100, kShortestGap, kLongestGap);
    // The lines after an error show that it was survived. Their count is recorded each time that it has doubled.
    if (!at_last_error_) return false;
    const auto has_doubled = [](std::int64_t now, std::int64_t recorded, std::int64_t start) {
      return now - start > 2 * (recorded - start) && recorded - start < kMostCountedLines;
    };
    return has_doubled(steps_, recorded_.steps, at_last_error_->steps) ||
           has_doubled(plain_lines_, recorded_.plain_lines, at_last_error_->plain_lines);
  }

  std::vector<Event> take_records(Millis time, bool with_last_lines) {
    std::vector<Event> notes;
    for (auto* reader : {&output_, &errors_}) {
      for (auto& note : reader->lines.take_notes()) {
        attribute(notes.emplace_back(std::move(note.event)), rank_, reader->lines.has_owner());
        if (auto* dump = std::get_if<PrintedStacks>(&notes.back())) dump->number += reader->first_number;
        if (auto* printed = std::get_if<Printed>(&notes.back())) {
          printed->number += reader->first_number;
          at_last_error_ = printed->last;
        }
      }
    }
    recorded_ = {.steps = steps_, .plain_lines = plain_lines_};
    recorded_at_ = time;
    if (!at_last_error_ && !with_last_lines) return notes;
    for (const auto stream : {Stream::output, Stream::errors}) {
      const auto& reader = reader_of(stream);
      if (reader.lines.place.line == 0) continue;
      const bool is_fresh = with_last_lines && steps_ - reader.steps_at_last_line < kStepsThatOutdateALine;
      notes.emplace_back(LogRead{.end = {reader.lines.place.file, reader.lines.place.line, steps_, plain_lines_},
                                 .name = log_file(rank_, stream),
                                 .rank = rank_,
                                 .last_step_time = last_step_time_,
                                 .last_line = is_fresh ? std::string{trim(printable(reader.last_line))} : ""});
    }
    return notes;
  }

 private:
  StreamReader& reader_of(Stream stream) { return stream == Stream::output ? output_ : errors_; }

  // An error goes to one stream and the steps that outlive it go to the other, so both count together.
  template <typename Read>
  void with_counts(StreamReader& reader, Millis time, Read read) {
    auto& place = reader.lines.place;
    place.steps = steps_;
    place.plain_lines = plain_lines_;
    place.time = time;
    read(reader.splitter);
    if (place.steps != steps_) last_step_time_ = time;
    steps_ = place.steps;
    plain_lines_ = place.plain_lines;
  }

  Rank rank_;
  StreamReader output_;
  StreamReader errors_;
  std::int64_t steps_ = 0;
  std::int64_t plain_lines_ = 0;
  std::optional<Millis> last_step_time_;
  std::optional<LogPlace> at_last_error_;
  LogPlace recorded_;
  Millis recorded_at_{};
};

struct OutputImporter::State {
  void record(Millis time, Rank rank, bool with_last_lines) {
    for (auto& event : ranks.at(rank).take_records(time, with_last_lines)) recorder(rank, std::move(event));
  }

  void record_benchmark() {
    const auto& result = context.benchmark.result;
    if (std::exchange(context.has_new_benchmark, false) && (result.rows < kMostBenchmarkRows || result.average))
      recorder(0, result);
  }

  void earn_bytes(Millis time) {
    time = std::max(time, earned_at);
    saved_bytes = std::min(kMostSavedBytes, saved_bytes + (time - earned_at).count() * (kBytesPerSecond / 1000));
    earned_at = time;
  }

  Recorder recorder;
  ImportContext context;
  std::map<Rank, RankOutput> ranks;
  std::deque<Rank> behind;
  RankSet with_notes;
  bool are_shared = false;
  std::int64_t saved_bytes = kMostSavedBytes;
  Millis earned_at{};
};

OutputImporter::OutputImporter(Recorder recorder) : state_{std::make_unique<State>()} {
  state_->recorder = std::move(recorder);
}

OutputImporter::~OutputImporter() = default;

void OutputImporter::continue_after(Rank rank, Stream stream, const LogPlace& end, int first_number) {
  state_->ranks.try_emplace(rank, state_->context, rank).first->second.continue_after(stream, end, first_number);
}

void OutputImporter::add(Millis time, Rank rank, Stream stream, std::string_view bytes) {
  auto& output = state_->ranks.try_emplace(rank, state_->context, rank).first->second;
  if (state_->are_shared) output.share();
  state_->earn_bytes(time);
  if (state_->saved_bytes <= 0 || output.is_behind()) {
    if (!output.is_behind()) state_->behind.push_back(rank);
    return output.put_off(time, stream, bytes);
  }
  state_->saved_bytes -= std::ssize(bytes);
  output.read(time, stream, bytes);
  if (output.is_due(time)) state_->record(time, rank, false);
  if (output.has_notes()) state_->with_notes.insert(rank);
  state_->record_benchmark();
}

void OutputImporter::share_streams() { state_->are_shared = true; }

void OutputImporter::tick(Millis time) {
  state_->earn_bytes(time);
  for (auto& behind = state_->behind; !behind.empty() && state_->saved_bytes > 0; behind.pop_front()) {
    state_->saved_bytes -= state_->ranks.at(behind.front()).catch_up();
    state_->with_notes.insert(behind.front());
  }
  for (const Rank rank : std::exchange(state_->with_notes, {})) {
    if (state_->ranks.at(rank).is_due(time)) state_->record(time, rank, false);
    if (state_->ranks.at(rank).has_notes()) state_->with_notes.insert(rank);
  }
}

void OutputImporter::settle(Millis time, Rank rank) {
  const auto found = state_->ranks.find(rank);
  if (found == state_->ranks.end()) return;
  found->second.catch_up();
  found->second.finish_lines(time);
  state_->record(time, rank, true);
  state_->record_benchmark();
}

std::vector<Event> import_kept_text(Rank rank, Stream stream, std::string_view text) {
  ImportContext context;
  LineReader lines{context, file_of(rank, stream), {.rank = rank}, INT64_MAX};
  std::string last_line;
  for (const auto& line : split(text, "\r\n")) {
    lines.add(line, false);
    if (!trim(line).empty()) last_line = shortened(trim(printable(line)), 300);
  }
  std::vector<Event> events;
  for (auto& note : lines.take_notes()) attribute(events.emplace_back(std::move(note.event)), rank);
  events.emplace_back(LogRead{.end = lines.place, .rank = rank, .last_line = last_line});
  return events;
}

}  // namespace rankwatch
