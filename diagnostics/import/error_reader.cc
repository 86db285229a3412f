#include "diagnostics/import/error_reader.h"

#include <re2/re2.h>

#include <algorithm>
#include <utility>

#include "common/base/strf.h"
#include "common/records/code_origin.h"
#include "diagnostics/import/parsers/traceback.h"
#include "diagnostics/import/rank_map.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLongestText = 400;
constexpr std::size_t kMostLines = 600;  // of one chain of tracebacks
constexpr std::size_t kMostFrames = 40;
constexpr std::size_t kMostStreams = 4096;
constexpr std::size_t kMostOfFamily = 4096;
constexpr int kChainGap = 12;

// Of a message whose family gives none, by how sure it is to be what ended the process.
constexpr int kRaised = 20;
constexpr int kLoggedOrBare = 18;
constexpr int kCalledAnError = 15;
constexpr int kMentioned = 12;

bool is_error_line(std::string_view text, bool after_frames) {
  static const RE2 usual{R"(^(?:[a-z_]\w*\.)*(?:[A-Z_]\w*)?(?:Error|Exception|Interrupt)(?:\(\w+\))?(?::|$))",
                         RE2::Latin1};
  static const RE2 any{R"(^(?:[a-z_]\w*\.)*[A-Z_]\w*[a-z]\w*(?:: |$)|^(?:[a-z_]\w*\.)+\w+: )", RE2::Latin1};
  const re2::StringPiece piece{text.data(), text.size()};
  return after_frames ? RE2::PartialMatch(piece, any) || RE2::PartialMatch(piece, usual)
                      : contains_any(text.substr(0, 120), {"Error:", "Exception:"}) && !text.starts_with("Error:") &&
                            RE2::PartialMatch(piece, usual);
}

bool is_warning(const TaggedLine& line) {
  static const RE2 level{
      R"(^\[[WI][ \d]|^\W{0,4}(?i:warn(ing)?|info|note|debug)\b|[\[ |](WARNING|INFO|DEBUG)[\]: ]|Warning: |: [WI] \S+:\d+\]|^[WI] \S+:\d+\]|(?i:retrying|will retry|retry(:| in| #?\d|$)|retries left))",
      RE2::Latin1};
  return !contains(line.text, "NCCL WARN") &&
         (line.is_warning ||
          RE2::PartialMatch({line.text.data(), std::min<std::size_t>(line.text.size(), 300)}, level));
}

void apply(LogEvent& event, const Message& message) {
  event.meaning = message.meaning;
  if (message.meaning->weight != 0) event.weight = message.meaning->weight;
  // A line that names someone was written by a launcher or a bystander.
  if (!message.named.empty() && !message.named.contains("awaited")) event.source = {.host = event.source.host};
  for (const auto& [name, value] : message.named) {
    if (name == "host" || name == "peer") event.source.host = value;
    if (name == "pid" || name == "process") event.source.pid = parse_number<int>(value).value_or(0);
    if (name == "local") event.source.local = parse_number<std::uint16_t>(value);
    if (name == "rank" || name == "ranks") event.named_ranks = ranks_in(value);
    if (name == "awaited") event.awaited = ranks_in(value);
    if (name == "tasks") event.named_tasks = ranks_in(value);
  }
}

// "│ /job/train.py:81 in main", "File /job/train.py:81, in main()"
std::optional<Frame> drawn_frame(std::string_view text) {
  static const RE2 drawn{R"(^(?:\xE2\x94\x82 |File )(\S+\.py):(\d{1,9}),? in ([\w<>.]+))", RE2::Latin1};
  Frame frame;
  return RE2::PartialMatch({text.data(), text.size()}, drawn, &frame.file, &frame.line, &frame.function)
             ? std::optional{frame}
             : std::nullopt;
}

}  // namespace

bool ErrorReader::read(const TaggedLine& line, const LogPlace& place) {
  static const RE2 spawned{R"(^-- Process (\d{1,6}) terminated with the following error)", RE2::Latin1};
  const auto text = line.text;
  const bool starts =
      contains(text, "Traceback (most recent call last)") || trim(text).starts_with("File \"") ||
      starts_with_any(text, {"Exception ignored", "--- Logging error", "Exception in thread", "-- Process "});
  const auto key = line.source.key();
  auto found = streams_.find(key);
  if (found == streams_.end() && (starts || is_error_line(text, false))) {
    if (streams_.size() >= kMostStreams) streams_.clear();
    found = streams_.emplace(key, Stream{}).first;
  }
  if (found == streams_.end()) return read_message(line, place);
  auto& stream = found->second;
  if (int local = 0; RE2::PartialMatch({text.data(), text.size()}, spawned, &local)) stream.local_rank = local;
  if (starts_with_any(text, {"Exception ignored", "--- Logging error"})) stream.is_ignored = true;
  if (stream.lines.size() >= kMostLines)
    stream.lines.erase(stream.lines.begin() + kMostLines / 3, stream.lines.end() - kMostLines / 3);
  stream.lines.emplace_back(text.substr(0, 2 * kLongestText));
  if (continue_traceback(stream, text)) return true;
  if (is_error_line(text, stream.is_open)) {
    end_traceback(stream, line, place);
    return true;
  }
  const bool is_indented = stream.is_open && starts_with_any(text, {" ", "\xE2", "---"});
  if (++stream.lines_since > (stream.is_open ? 10 * kChainGap : kChainGap)) streams_.erase(found);
  return is_indented || read_message(line, place) || starts;
}

bool ErrorReader::continue_traceback(Stream& stream, std::string_view text) {
  const auto drawn = stream.is_open ? drawn_frame(text) : std::nullopt;
  if (drawn && stream.frames.size() < kMostLines) stream.frames.insert(stream.frames.begin(), *drawn);
  if (!drawn && !contains(text, "Traceback (most recent call last)") && !trim(text).starts_with("File \""))
    return false;
  // The start may have been cut off, or be on the end of another rank's line.
  if (!stream.is_open && !contains(text, "Traceback"))
    stream.lines.insert(stream.lines.end() - 1, "Traceback (most recent call last):");
  stream.is_open = true;
  stream.lines_since = 0;
  return true;
}

void ErrorReader::end_traceback(Stream& stream, const TaggedLine& line, const LogPlace& place) {
  const bool was_open = std::exchange(stream.is_open, false);
  const bool follows_error = stream.event && stream.lines_since < 3;
  stream.lines_since = 0;
  if (std::exchange(stream.is_ignored, false)) return stream.lines.clear();
  const auto colon = std::min(line.text.find(':'), line.text.size());
  Traceback traceback{
      .chain = {{std::string{line.text.substr(0, colon)},
                 std::string{trim(line.text.substr(std::min(colon + 1, line.text.size())))}, "", stream.frames}}};
  if (auto whole = was_open && stream.frames.empty() ? last_traceback(stream.lines) : std::nullopt;
      whole && whole->lines_after == 0)
    traceback = *whole;
  stream.frames.clear();
  const auto& chain = traceback.chain;
  const auto& original = chain.front();
  const auto with_own = std::find_if(chain.begin(), chain.end(), [](const PythonError& error) {
    return std::any_of(error.frames.begin(), error.frames.end(), is_own_code);
  });
  LogEvent event{.place = place,
                 .source = line.source,
                 .weight = line.is_logged || traceback.in_thread || !was_open ? kLoggedOrBare : kRaised,
                 .text = shortened(original.line(), kLongestText),
                 .error_type = original.type,
                 .frames = (with_own != chain.end() ? *with_own : original).frames};
  const auto& outermost = chain.back().frames;
  event.is_uncaught = !line.is_logged && !outermost.empty() &&
                      is_one_of(outermost.back().function, {"<module>", "_run_module_as_main"});
  if (event.frames.size() > kMostFrames) event.frames.resize(kMostFrames);
  if (!event.source.local) event.source.local = stream.local_rank;
  if (traceback.raised_on < (1 << 20) && traceback.raised_on) event.source = {.rank = traceback.raised_on};
  auto message = find_message(original.line(), true);
  if (const auto last = find_message(chain.back().line(), true);
      !message && last && last->meaning->part == MessageRole::cause && !last->meaning->ends)
    message = last;
  if (message && message->meaning->part == MessageRole::noise) return;
  // The further lines of an error's message may look like errors themselves.
  if (!was_open && !message && (follows_error || is_warning(line))) return;
  if (message) apply(event, *message);
  if (message && message->meaning->weight == 0 && event.weight == kLoggedOrBare) ++event.weight;
  if (chain.size() > 1 && stream.event) {
    auto& earlier = findings_.sightings[*stream.event];
    event.last = place;
    event.place = earlier.place;
    if (earlier.count == 1) earlier = std::move(event);
    return;
  }
  if (chain.size() == 1 && was_open) {
    const auto start = std::find_if(stream.lines.rbegin(), stream.lines.rend(),
                                    [](const std::string& one) { return contains(one, "Traceback (most"); });
    if (start != stream.lines.rend()) stream.lines.erase(stream.lines.begin(), start.base() - 1);
  }
  if (const auto index = keep(std::move(event)); was_open || !stream.event) stream.event = index;
}

bool ErrorReader::read_message(const TaggedLine& line, const LogPlace& place) {
  const bool is_thrown = contains(line.text.substr(0, 20), "what():");
  const auto message = find_message(line.text, is_thrown);
  if (!message) return false;
  const auto& meaning = *message->meaning;
  if (meaning.part == MessageRole::noise)
    findings_.harmless.try_emplace(meaning.meaning, shortened(trim(line.text), kLongestText));
  if (meaning.part == MessageRole::noise ||
      (meaning.seen != Signature::Seen::warnings && !meaning.ends && !meaning.repeats &&
       meaning.part != MessageRole::aftermath && is_warning(line)))
    return true;
  const bool is_called_error = contains_any(line.text, {"rror", "ERROR", "NCCL WARN", "ailed", "ailure", "atal"});
  LogEvent event{.place = place,
                 .source = line.source,
                 .weight = is_thrown || meaning.seen == Signature::Seen::warnings ||
                                   contains_any(line.text, {"terminated with exception", "dmlc/logging"})
                               ? kRaised
                           : is_called_error ? kCalledAnError
                                             : kMentioned,
                 .is_uncaught = meaning.ends || is_thrown,
                 .text = shortened(trim(line.text), kLongestText)};
  apply(event, *message);
  keep(std::move(event));
  return true;
}

void ErrorReader::add(LogEvent event) { keep(std::move(event)); }

std::optional<std::size_t> ErrorReader::keep(LogEvent event) {
  auto& sightings = findings_.sightings;
  const auto key = strf("{} {} {} {} {} {}", event.place.file, event.source.key(),
                        static_cast<const void*>(event.meaning), event.error_type,
                        format_ranks(event.named_ranks) + format_ranks(event.named_tasks) + format_ranks(event.awaited),
                        event.frames.empty() ? event.weight : event.frames.front().line);
  event.last = event.place;
  if (const auto same = known_.find(key); same != known_.end()) {
    auto& earlier = sightings[same->second];
    // One that the job has outlived gives way to its repetition.
    const bool was_outlived = event.place.steps > earlier.last.steps + 2;
    event.count = earlier.count + 1;
    if (was_outlived) earlier = event;
    earlier.last = event.place;
    earlier.count = event.count;
    return same->second;
  }
  if (++counts_[event.meaning] > kMostOfFamily) return std::nullopt;
  sightings.push_back(std::move(event));
  return known_[key] = sightings.size() - 1;
}

}  // namespace rankwatch
