// Reads events.jsonl by the conventions of common/base/json.h, with a parser that is fast enough for a large job's.
#include <simdjson.h>

#include <algorithm>
#include <fstream>
#include <limits>

#include "common/base/files.h"
#include "common/base/reflection.h"
#include "common/base/strf.h"
#include "common/evidence/run_directory.h"

namespace rankwatch {
namespace {

using Element = simdjson::dom::element;

// The rules add and subtract times and counts freely. This is far beyond any real one, and far from overflowing.
constexpr std::int64_t kLargest = std::int64_t{1} << 53;
constexpr int kMostRanks = 1 << 20;
constexpr std::size_t kLongestRecord = 256 << 20;

template <typename Value>
void load(Element source, Value& value);

template <std::size_t Index = 0, typename Variant>
void load_variant(Element source, std::string_view type, Variant& value) {
  if constexpr (Index == std::variant_size_v<Variant>) {
    throw UnknownType{"unknown type"};
  } else if (type == std::variant_alternative_t<Index, Variant>::kType) {
    load(source, value.template emplace<Index>());
  } else {
    load_variant<Index + 1>(source, type, value);
  }
}

template <typename Value>
void load(Element source, Value& value) {
  if constexpr (Struct<Value>) {
    for (const auto member : simdjson::dom::object{source}) {
      auto name = field_names<Value>().begin();
      const auto take = [&](auto& field) { return *name++ == member.key && (load(member.value, field), true); };
      if (!member.value.is_null())
        value.visit_fields([&](auto&... fields) { static_cast<void>((take(fields) || ...)); });
    }
  } else if constexpr (kIs<Value, std::variant>) {
    load_variant(source, source["type"].get_string().value(), value);
  } else if constexpr (kIs<Value, std::vector>) {
    for (const auto element : simdjson::dom::array{source}) load(element, value.emplace_back());
  } else if constexpr (kIs<Value, std::map>) {
    for (const auto member : simdjson::dom::object{source}) load(member.value, value[std::string{member.key}]);
  } else if constexpr (kIs<Value, std::optional>) {
    load(source, *(value = typename Value::value_type{}));
  } else if constexpr (std::is_same_v<Value, Millis>) {
    value = Millis{std::clamp(source.get_int64().value(), -kLargest >> 10, kLargest >> 10)};
  } else if constexpr (std::is_enum_v<Value>) {
    const auto& names = names_of(value);
    const auto found = std::find(names.begin(), names.end(), source.get_string().value());
    if (found != names.end()) value = static_cast<Value>(found - names.begin());
  } else if constexpr (std::is_same_v<Value, std::string>) {
    value = source.get_string().value();
  } else if constexpr (std::is_integral_v<Value> && std::is_signed_v<Value>) {
    const auto largest = std::min<std::int64_t>(kLargest, std::numeric_limits<Value>::max() / 2);
    value = static_cast<Value>(std::clamp(source.get_int64().value(), -largest, largest));
  } else {
    value = source.get<Value>().value();
  }
}

template <typename Value>
Value parsed(std::string_view text) {
  thread_local simdjson::dom::parser parser{kLongestRecord};
  try {
    Value value{};
    load(parser.parse(text.data(), text.size()).value(), value);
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
  if (const auto* pace = std::get_if<Pace>(&record.event)) {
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
}

}  // namespace

Record parse_record(std::string_view line) { return parsed<Record>(line); }

void read_records(const std::string& directory, const Manifest& manifest,
                  const std::function<void(const Record&)>& take) {
  const auto path = directory + "/" + kEventsFile;
  std::ifstream events{path};
  if (!events) throw os_error("cannot read " + path);

  std::string line;
  for (int number = 1; std::getline(events, line); ++number) {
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
    take(record);
  }
}

}  // namespace rankwatch
