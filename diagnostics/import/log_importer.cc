#include "diagnostics/import/log_importer.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "common/records/flight_recorder.h"
#include "diagnostics/import/line_splitter.h"
#include "diagnostics/import/log_lines.h"
#include "diagnostics/import/parsers/nvidia_smi.h"
#include "diagnostics/import/parsers/ras_reply.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLongestDocument = 4 << 20;  // a tool's output, which is read as a whole
constexpr std::size_t kLongestDump = 32 << 20;
constexpr std::size_t kHead = 64 << 10;
constexpr std::size_t kTail = 192 << 10;
constexpr std::size_t kMostExcerpts = 16;

std::optional<Gpus> gpus_in(const std::string& text) {
  if (const auto at = text.find("<nvidia_smi_log>"); at != std::string::npos)
    return parse_smi_xml(std::string_view{text}.substr(at));
  if (contains(text, "Attached GPUs")) return parse_smi_query(text);
  if (contains(text, "NVIDIA-SMI ")) return parse_smi_table(text);
  return contains(text, "(UUID: ") ? parse_smi_nvlink(text) : std::nullopt;
}

}  // namespace

class LogImporter::Reader {
 public:
  explicit Reader(Listener listener) : lines{std::move(listener)} {}

  void begin_file(const std::string& name) {
    lines.begin_file(name);
    splitter_.emplace([this](std::string_view line, bool redraws) {
      if (document_.size() < kLongestDocument) document_.append(line) += '\n';
      lines.add(line, redraws);
    });
    document_.clear();
    tail_.clear();
    size_ = 0;
    sightings_before_ = lines.findings.sightings.size();
  }

  bool add(std::string_view bytes) {
    if (size_ == 0)
      is_dump_ = bytes.size() > 2 && ((bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5) ||
                                      (bytes[0] == '{' && contains(bytes, "\"collective_seq_id\"")));
    if (size_ == 0 && !is_dump_ && !LineSplitter::is_text(bytes)) return false;
    size_ += bytes.size();
    if (is_dump_) {
      if (document_.size() < kLongestDump) document_ += bytes;
      return true;
    }
    splitter_->add(bytes);
    if (document_.size() >= kLongestDocument) {
      tail_.erase(0, tail_.size() - std::min(tail_.size(), kTail - std::min(kTail, bytes.size())));
      tail_ += bytes.substr(bytes.size() - std::min(bytes.size(), kTail));
    }
    return true;
  }

  void end_file() {
    splitter_->finish();
    lines.end_file();
    const auto name = lines.findings.files.back().name;
    if (size_ == 0) return;
    if (is_dump_) return read_dump(name);
    if (auto found = gpus_in(document_); found && gpus.size() < 4096) gpus.push_back(std::move(*found));
    if (parse_ras_reply(document_)) lines.findings.ras = document_;
    if (tail_.empty() && document_.size() > kHead + kTail) tail_ = document_.substr(document_.size() - kTail);
    const Excerpt excerpt{name, tail_.empty() ? document_ : document_.substr(0, kHead) + "\n[...]\n" + tail_};
    // A file with something in it takes the place of one without.
    const bool has_news = lines.findings.sightings.size() > sightings_before_;
    excerpts.insert(has_news ? excerpts.begin() + static_cast<std::ptrdiff_t>(std::min(with_news_++, excerpts.size()))
                             : excerpts.end(),
                    excerpt);
    if (excerpts.size() > kMostExcerpts) excerpts.pop_back();
  }

  JobModel finish() {
    auto& findings = lines.findings;
    auto& rank_map = lines.rank_map;
    rank_map.finish(findings);
    for (auto& event : findings.sightings) {
      rank_map.complete(event.source, event.place.file, findings);
      if (!findings.files[event.place.file].has_launcher) event.named_ranks.merge(event.named_tasks);
      if (event.source.rank && event.named_ranks.empty()) rank_map.note(event.source, findings);
      for (const Rank rank : event.named_ranks) rank_map.note({.rank = rank}, findings);
      for (const Rank rank : event.awaited) rank_map.note({.rank = rank}, findings);
    }
    for (auto& dump : findings.stacks) {
      rank_map.complete(dump.source, dump.place.file, findings);
      rank_map.note(dump.source, findings);
    }
    return as_evidence();
  }

  LogLines lines;
  std::vector<Gpus> gpus;
  std::vector<Dumped> dumps;
  std::vector<Excerpt> excerpts;
  Strings warnings;

 private:
  void read_dump(const std::string& name) {
    try {
      const auto digits = name.substr(name.find_last_not_of("0123456789") + 1);
      const auto rank =
          lines.owner().rank ? lines.owner().rank : std::optional<Rank>{parse_number<std::uint16_t>(digits)};
      if (!rank) throw Error{"its name does not end in a rank"};
      dumps.push_back({*rank, read_flight_recorder(document_)});
      lines.rank_map.note({.rank = rank}, lines.findings);
    } catch (const Error& error) {
      warnings.push_back(strf("{} cannot be read as a flight recorder's dump: {}", name, shortened(error.what(), 160)));
    }
  }

  // A node without a name stands for every host that the logs do not name.
  Node node_named(const std::string& host) {
    const auto [entry, is_new] = nodes_.try_emplace(host, std::ssize(manifest_.nodes));
    if (is_new) manifest_.nodes.push_back({.host = host});
    return entry->second;
  }

  JobModel as_evidence() {
    auto& findings = lines.findings;
    std::vector<Record> records;
    for (const auto& state : gpus) {
      // Each file is taken for a node of its own.
      const Node node = records.empty() ? node_named("") : static_cast<Node>(manifest_.nodes.size());
      if (!records.empty()) manifest_.nodes.emplace_back();
      records.push_back({.node = node, .event = Health{.state = state}});
    }
    for (const auto& [host, xid] : lines.xids) records.push_back({.node = node_named(host), .event = xid});
    Launched launch;
    const int world_size =
        std::max(std::min(findings.world_size, 1 << 16), findings.ranks.empty() ? 0 : *findings.ranks.rbegin() + 1);
    const auto& hosts = lines.rank_map.host_of_rank;
    for (Rank rank = 0; rank < world_size; ++rank)
      launch.node_of_rank.push_back(node_named(hosts.contains(rank) ? hosts.at(rank) : ""));
    records.insert(records.begin(), {.event = launch});
    for (const auto& event : findings.sightings) {
      if (!event.source.host.empty()) node_named(event.source.host);
    }
    for (const auto& [host, names] : lines.transports) {
      for (const auto& name : names)
        records.push_back({.node = node_named(host), .event = NcclSaid{.transport = name}});
    }
    for (const auto& dump : dumps) records.push_back({.event = dump});
    if (lines.benchmark.result.rows > 0) records.push_back({.event = lines.benchmark.result});
    for (const auto& text : warnings) records.push_back({.event = Warning{text}});
    Stacks stacks{.snapshot = 1};
    for (auto& dump : findings.stacks) {
      auto& threads = dump.process.threads;
      // faulthandler prints the main thread last.
      auto first =
          std::find_if(threads.begin(), threads.end(), [](const ThreadStack& one) { return one.name == "first"; });
      if (first == threads.end())
        first = std::find_if(threads.begin(), threads.end(), [](const ThreadStack& one) {
          return !one.python.empty() && one.python.back().function == "<module>";
        });
      if (first != threads.end()) std::rotate(threads.begin(), first, first + 1);
      if (dump.source.rank && !threads.empty())
        stacks.ranks.push_back({.rank = *dump.source.rank, .processes = {dump.process}});
    }
    if (!stacks.ranks.empty())
      records.insert(records.end(), {{.event = SnapshotAsked{.snapshot = 1}}, {.event = stacks}});
    if (manifest_.nodes.empty()) node_named("");
    JobModel model{manifest_};
    for (const auto& record : records) model.add(record);
    model.logs = std::make_shared<LogFindings>(std::move(findings));
    return model;
  }

  std::optional<LineSplitter> splitter_;
  std::string document_;
  std::string tail_;
  std::size_t size_ = 0;
  std::size_t sightings_before_ = 0;
  std::size_t with_news_ = 0;
  bool is_dump_ = false;
  Manifest manifest_;
  std::map<std::string, Node> nodes_;
};

LogImporter::LogImporter(Listener listener) : reader_{std::make_unique<Reader>(std::move(listener))} {}
LogImporter::~LogImporter() = default;

void LogImporter::begin_file(const std::string& name) { reader_->begin_file(name); }
bool LogImporter::add(std::string_view bytes) { return reader_->add(bytes); }
void LogImporter::end_file() { reader_->end_file(); }
void LogImporter::warn(const std::string& text) { reader_->warnings.push_back(text); }
JobModel LogImporter::finish() { return reader_->finish(); }
std::vector<Excerpt> LogImporter::excerpts() const { return reader_->excerpts; }

}  // namespace rankwatch
