#include "diagnostics/import/log_importer.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "common/records/flight_recorder.h"
#include "diagnostics/import/line_reader.h"
#include "diagnostics/import/line_splitter.h"
#include "diagnostics/import/parsers/docker_log.h"
#include "diagnostics/import/parsers/json_log.h"
#include "diagnostics/import/parsers/nvidia_smi.h"
#include "diagnostics/import/parsers/ras_reply.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLongestDocument = 4 << 20;  // a tool's output, which is read as a whole
constexpr std::size_t kLongestDump = 32 << 20;
constexpr std::size_t kHead = 64 << 10;
constexpr std::size_t kTail = 192 << 10;
constexpr std::size_t kMostExcerpts = 16;
constexpr std::size_t kMostNotes = 200000;
constexpr std::size_t kMostGpuListings = 4096;
// Ranks introduce themselves at the start, in lines of one shape, which would otherwise be passed over.
constexpr std::int64_t kCarefulLines = 20000;
constexpr std::int64_t kCarefulLinesOfLaterFiles = 40;
constexpr int kCarefulFiles = 64;

std::optional<Gpus> gpus_in(const std::string& text) {
  if (const auto at = text.find("<nvidia_smi_log>"); at != std::string::npos)
    return parse_smi_xml(std::string_view{text}.substr(at));
  if (contains(text, "Attached GPUs")) return parse_smi_query(text);
  if (contains(text, "NVIDIA-SMI ")) return parse_smi_table(text);
  return contains(text, "(UUID: ") ? parse_smi_nvlink(text) : std::nullopt;
}

bool is_flight_recorder(std::string_view start) {
  return start.size() > 2 && ((start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) ||
                              (start[0] == '{' && contains(start, "\"collective_seq_id\"")));
}

}  // namespace

class LogImporter::Reader {
 public:
  explicit Reader(Listener listener) : context_{.listener = std::move(listener), .is_foreign = true} {}

  void begin_file(const std::string& name) {
    name_ = name;
    owner_ = source_of_file(name);
    context_.rank_map.note(owner_);
    lines_.emplace(context_, files_, owner_, files_ < kCarefulFiles ? kCarefulLines : kCarefulLinesOfLaterFiles);
    ++files_;
    splitter_.emplace([this](std::string_view line, bool redraws) {
      const auto error = parse_json_error(line);
      for (const auto& part : error) add_line(part, std::exchange(redraws, true));
      if (!error.empty()) return;
      const auto printed = parse_docker_line(line);
      if (!printed || printed->empty()) return add_line(printed ? "" : line, redraws);
      for (const auto& part : split(*printed, "\r\n")) add_line(part, std::exchange(redraws, true));
    });
    document_.clear();
    tail_.clear();
    last_line_.clear();
    size_ = 0;
  }

  bool add(std::string_view bytes) {
    if (size_ == 0) is_dump_ = is_flight_recorder(bytes);
    if (size_ == 0 && !is_dump_ && !LineSplitter::is_text(bytes)) return false;
    size_ += bytes.size();
    if (is_dump_) {
      if (document_.size() < kLongestDump) document_ += bytes;
      return true;
    }
    lines_->prefixes.learn(bytes);
    splitter_->add(bytes);
    if (document_.size() >= kLongestDocument) {
      tail_.erase(0, tail_.size() - std::min(tail_.size(), kTail - std::min(kTail, bytes.size())));
      tail_ += bytes.substr(bytes.size() - std::min(bytes.size(), kTail));
    }
    return true;
  }

  void end_file() {
    splitter_->finish();
    if (size_ == 0) return;
    if (is_dump_) return read_dump();
    lines_->finish(name_);
    const bool has_notes = lines_->has_notes();
    for (auto& note : lines_->take_notes()) {
      if (notes_.size() < kMostNotes) notes_.push_back(std::move(note));
    }
    notes_.push_back({"", LogRead{.end = lines_->place,
                                  .name = name_,
                                  .last_line = std::string{trim(printable(last_line_))},
                                  .times = lines_->clock.times(),
                                  .moving_bar = lines_->bars.found()}});
    if (auto found = gpus_in(document_); found && gpus_.size() < kMostGpuListings) gpus_.push_back(std::move(*found));
    if (parse_ras_reply(document_)) ras_ = document_;
    add_excerpt(has_notes);
  }

  void warn(const std::string& text) { notes_.push_back({"", Warning{text}}); }

  ImportedLogs finish() {
    auto& rank_map = context_.rank_map;
    rank_map.finish();
    for (auto& note : notes_) {
      if (auto* printed = std::get_if<Printed>(&note.event)) complete(*printed);
      if (auto* dump = std::get_if<PrintedStacks>(&note.event)) {
        rank_map.complete(dump->source, dump->place.file);
        rank_map.note(dump->source);
      }
    }
    std::vector<Record> records{{}};
    for (auto& state : gpus_) {
      // Each file is taken for a node of its own.
      const Node node = records.size() == 1 ? node_named("") : add_node("");
      records.push_back({.node = node, .event = Health{.state = std::move(state)}});
    }
    records.front() = {.event = launch()};
    for (auto& [host, event] : notes_) {
      if (const auto* printed = std::get_if<Printed>(&event)) host = printed->source.host;
      const bool needs_node = !host.empty() || std::holds_alternative<PrintedXid>(event);
      records.push_back(
          {.node = needs_node ? std::optional{node_named(host)} : std::nullopt, .event = std::move(event)});
    }
    if (manifest_.nodes.empty()) node_named("");
    if (context_.benchmark.result.rows > 0) records.push_back({.event = context_.benchmark.result});
    if (context_.report.latest) records.push_back({.event = *context_.report.latest});
    records.push_back({.event = Inventory{.topic = "printed", .facts = rank_map.facts}});
    LogsEnded ended{.unblamed = {rank_map.unblamed.begin(), rank_map.unblamed.end()},
                    .failed = {rank_map.failed.begin(), rank_map.failed.end()},
                    .states_world_size = !rank_map.ranks.empty() && rank_map.world_size > *rank_map.ranks.rbegin(),
                    .is_on_one_node = rank_map.is_on_one_node(),
                    .ras = ras_};
    add_unfinished_inits(ended);
    records.push_back({.event = ended});
    return {manifest_, std::move(records)};
  }

  std::vector<Excerpt> excerpts;

 private:
  void add_line(std::string_view line, bool redraws) {
    if (document_.size() < kLongestDocument) document_.append(line) += '\n';
    lines_->add(line, redraws);
    if (!line.empty()) last_line_.assign(line.substr(0, 300));
  }

  void read_dump() {
    try {
      const auto digits = name_.substr(name_.find_last_not_of("0123456789") + 1);
      const auto rank = owner_.rank ? owner_.rank : std::optional<Rank>{parse_number<std::uint16_t>(digits)};
      if (!rank) throw Error{"its name does not end in a rank"};
      notes_.push_back({"", Dumped{*rank, read_flight_recorder(document_)}});
      context_.rank_map.note({.rank = rank});
    } catch (const Error& error) {
      warn(strf("{} cannot be read as a flight recorder's dump: {}", name_, shortened(error.what(), 160)));
    }
  }

  // A file with something in it takes the place of one without.
  void add_excerpt(bool has_notes) {
    if (tail_.empty() && document_.size() > kHead + kTail) tail_ = document_.substr(document_.size() - kTail);
    const auto place = has_notes ? std::min(with_notes_++, excerpts.size()) : excerpts.size();
    excerpts.insert(excerpts.begin() + static_cast<std::ptrdiff_t>(place),
                    {name_, tail_.empty() ? document_ : document_.substr(0, kHead) + "\n[...]\n" + tail_});
    if (excerpts.size() > kMostExcerpts) excerpts.pop_back();
  }

  // No rank finishes NCCL's set-up unless all take part, so a few missing lines among many have been torn or lost.
  void add_unfinished_inits(LogsEnded& ended) const {
    for (const auto& [key, line] : context_.inits) {
      if (!line) continue;
      if (!ended.unfinished_init) ended.unfinished_init = line->place;
      ended.unfinished_inits.push_back(line->text);
    }
    if (ended.unfinished_inits.size() * 4 < context_.inits.size()) ended.unfinished_inits.clear();
  }

  void complete(Printed& printed) {
    auto& rank_map = context_.rank_map;
    if (printed.raised_on) printed.source = {.rank = std::exchange(printed.raised_on, std::nullopt)};
    rank_map.complete(printed.source, printed.place.file);
    if (!rank_map.has_launcher(printed.place.file))
      printed.named_ranks.insert(printed.named_ranks.end(), printed.named_tasks.begin(), printed.named_tasks.end());
    if (printed.named_ranks.empty()) rank_map.note(printed.source);
    for (const Rank rank : printed.named_ranks) rank_map.note({.rank = rank});
    for (const Rank rank : printed.awaited) rank_map.note({.rank = rank});
  }

  Launched launch() {
    const auto& rank_map = context_.rank_map;
    const int mentioned = rank_map.ranks.empty() ? 0 : *rank_map.ranks.rbegin() + 1;
    Launched launch;
    for (Rank rank = 0; rank < std::max(std::min(rank_map.world_size, 1 << 16), mentioned); ++rank)
      launch.node_of_rank.push_back(
          node_named(rank_map.host_of_rank.contains(rank) ? rank_map.host_of_rank.at(rank) : ""));
    return launch;
  }

  Node add_node(const std::string& host) {
    manifest_.nodes.push_back({.host = host});
    return static_cast<int>(manifest_.nodes.size()) - 1;
  }

  // The node without a name stands for every host that the logs do not name.
  Node node_named(const std::string& host) {
    if (!nodes_.contains(host)) nodes_[host] = add_node(host);
    return nodes_.at(host);
  }

  ImportContext context_;
  std::vector<LineReader::Note> notes_;
  std::vector<Gpus> gpus_;
  std::string ras_;
  Manifest manifest_;
  std::map<std::string, Node> nodes_;
  int files_ = 0;
  std::size_t with_notes_ = 0;

  // Of the file that is being read.
  std::string name_;
  LogSource owner_;
  std::optional<LineReader> lines_;
  std::optional<LineSplitter> splitter_;
  std::string document_;
  std::string tail_;
  std::string last_line_;
  std::size_t size_ = 0;
  bool is_dump_ = false;
};

LogImporter::LogImporter(Listener listener) : reader_{std::make_unique<Reader>(std::move(listener))} {}
LogImporter::~LogImporter() = default;
void LogImporter::begin_file(const std::string& name) { reader_->begin_file(name); }
bool LogImporter::add(std::string_view bytes) { return reader_->add(bytes); }
void LogImporter::end_file() { reader_->end_file(); }
void LogImporter::warn(const std::string& text) { reader_->warn(text); }
ImportedLogs LogImporter::finish() { return reader_->finish(); }
std::vector<Excerpt> LogImporter::excerpts() const { return reader_->excerpts; }

}  // namespace rankwatch
