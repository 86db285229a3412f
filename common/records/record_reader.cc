// Reads events.jsonl, with a parser that is fast enough for a large job's.
#include <fcntl.h>
#include <simdjson.h>

#include <algorithm>
#include <fstream>

#include "common/base/files.h"
#include "common/base/json_fields.h"
#include "common/base/strf.h"
#include "common/records/run_directory.h"
#include "common/records/thinned_reading.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLongestRecord = 256 << 20;

// For `json::load`.
struct Source {
  template <typename Take>
  void each_member(Take take) const {
    for (const auto member : simdjson::dom::object{value}) take(member.key, Source{member.value});
  }
  template <typename Take>
  void each_element(Take take) const {
    for (const auto element : simdjson::dom::array{value}) take(Source{element});
  }
  [[nodiscard]] std::string_view type() const { return value["type"].get_string().value(); }
  [[nodiscard]] bool is_null() const { return value.is_null(); }
  template <typename Scalar>
  [[nodiscard]] Scalar as() const {
    return value.get<Scalar>().value();
  }

  simdjson::dom::element value;
};

template <typename Value>
Value parsed(std::string_view text) {
  thread_local simdjson::dom::parser parser{kLongestRecord};
  try {
    Value value{};
    json::load(Source{parser.parse(text.data(), text.size()).value()}, value);
    return value;
  } catch (const simdjson::simdjson_error& error) {
    throw Error{error.what()};
  }
}

void load_blobs(const std::string& directory, Record& record) {
  const auto path = [&](int snapshot, const char* name) {
    return directory + "/" + blob_file(snapshot, record.node.value_or(0), name);
  };
  if (auto* stacks = std::get_if<Stacks>(&record.event)) {
    const auto file = path(stacks->snapshot, kStacksBlob);
    const auto content = read_file(file);
    if (!content) throw os_error("cannot read " + file);
    stacks->ranks = parsed<Stacks>(*content).ranks;
  } else if (auto* gpus = std::get_if<GpuState>(&record.event)) {
    gpus->table = read_file(path(gpus->snapshot, kTableBlob)).value_or("");
    gpus->xml = read_file(path(gpus->snapshot, kXmlBlob)).value_or("");
  } else if (auto* ras = std::get_if<RasAnswer>(&record.event)) {
    ras->reply = read_file(path(ras->snapshot, kRasBlob)).value_or("");
  }
}

// The rules look nodes up without asking whether they exist.
void check_ranges(const Record& record, const Manifest& manifest) {
  std::vector<Node> nodes{record.node.value_or(0)};
  if (const auto* asked = std::get_if<SnapshotAsked>(&record.event))
    nodes.insert(nodes.end(), asked->nodes.begin(), asked->nodes.end());
  if (const auto* pace = std::get_if<ProfileSummary>(&record.event)) {
    for (const auto& backlog : pace->backlogs) nodes.insert(nodes.end(), {backlog.from, backlog.to});
  }
  if (std::any_of(nodes.begin(), nodes.end(),
                  [&](Node node) { return node < 0 || node >= std::ssize(manifest.nodes); }))
    throw Error{"no such node"};
  if (const auto* launch = std::get_if<Launched>(&record.event)) {
    std::int64_t ranks = launch->world_size;
    for (const int count : launch->ranks_per_node) ranks += std::abs(count);
    if (ranks > kMostRanks || launch->world_size < 0) throw Error{"too many ranks"};
  }
  if (const auto* found = std::get_if<RanksFound>(&record.event); found != nullptr && found->world_size > kMostRanks)
    throw Error{"too many ranks"};
}

void read_while(const std::string& directory, const Manifest& manifest, const std::function<bool(const Record&)>& take,
                const std::function<bool(std::string_view)>& skips_line = nullptr) {
  const auto path = directory + "/" + kEventsFile;
  std::ifstream events{path};
  if (!events) throw os_error("cannot read " + path);

  std::string line;
  for (int number = 1; std::getline(events, line); ++number) {
    if (skips_line && skips_line(line)) continue;
    Record record;
    try {
      record = parse_record(line);
      check_ranges(record, manifest);
      load_blobs(directory, record);
    } catch (const UnknownType&) {
      continue;
    } catch (const Error& error) {
      if (events.eof()) return;
      record = {.event =
                    Warning{strf("line {} of {} was skipped: {}", number, kEventsFile, shortened(error.what(), 160))}};
    }
    if (!take(record)) return;
  }
}

}  // namespace

Record parse_record(std::string_view line) { return parsed<Record>(line); }

void read_records(const std::string& directory, const Manifest& manifest,
                  const std::function<void(const Record&)>& take) {
  read_while(directory, manifest, [&](const Record& record) {
    take(record);
    return true;
  });
}

void read_thinned_records(const std::string& directory, const Manifest& manifest,
                          const std::function<void(const Record&)>& take) {
  constexpr double kWholeEnd = 16 << 20;
  constexpr double kSampledBytes = 32 << 20;
  constexpr std::size_t kHeadOfLine = 64;  // it has the type
  const auto size = static_cast<double>(file_size(directory + "/" + kEventsFile));
  double passed = 0;
  double taken = 0;
  const auto skips_line = [&](std::string_view line) {
    passed += static_cast<double>(line.size() + 1);
    if (size < kWholeEnd + kSampledBytes || passed > size - kWholeEnd) return false;
    const auto is_of = [&](const char* type) {
      return contains(line.substr(0, kHeadOfLine), strf(R"("type":"{}")", type));
    };
    if (!is_of(ProfileSummary::kType)) return is_of(Counters::kType) || is_of(StackPoll::kType) || is_of(Health::kType);
    if (taken > kSampledBytes * passed / size) return true;
    taken += static_cast<double>(line.size());
    return false;
  };
  const auto take_all = [&](const Record& record) {
    take(record);
    return true;
  };
  read_while(directory, manifest, take_all, skips_line);
}

bool has_ended(const std::string& directory) {
  constexpr std::uint64_t kLastBytes = 1 << 20;  // only a few warnings can follow the end
  const auto path = directory + "/" + kEventsFile;
  const auto size = file_size(path);
  const auto last = read_at(open_file(path, O_RDONLY).get(), size - std::min(size, kLastBytes), kLastBytes);
  const auto lines = split(last, "\n");
  return std::any_of(lines.rbegin(), lines.rend(), [](const std::string& line) {
    try {
      return std::holds_alternative<Ended>(parse_record(line).event);
    } catch (const Error&) {
      return false;
    }
  });
}

std::optional<Record> read_launch(const std::string& directory, const Manifest& manifest) {
  std::optional<Record> launch;
  read_while(directory, manifest, [&](const Record& record) {
    if (std::holds_alternative<Launched>(record.event)) launch = record;
    return !launch;
  });
  return launch;
}

}  // namespace rankwatch
