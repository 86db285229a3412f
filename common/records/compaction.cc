#include "common/records/compaction.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <set>
#include <utility>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"
#include "common/records/dropped_samples.h"
#include "common/records/run_directory.h"

namespace rankwatch {
namespace {

constexpr int kPoints = 32;  // of each node's curves over the older part
constexpr int kMostRepeats = 1000;
constexpr std::size_t kKeptSnapshots = 2;  // of each occasion

// Calls `take` with each line, its number, and its record unless it is damaged.
template <typename Take>
void each_line(const std::string& path, Take take) {
  std::ifstream file{path};
  std::string line;
  for (std::int64_t number = 0; std::getline(file, line); ++number) {
    std::optional<Record> record;
    try {
      record = parse_record(line);
    } catch (const Error&) {
      record.reset();
    }
    take(number, line += '\n', record);
  }
}

std::optional<int> snapshot_of(const Event& event) {
  return std::visit(
      [](const auto& one) -> std::optional<int> {
        if constexpr (requires { one.snapshot; }) return one.snapshot;
        return std::nullopt;
      },
      event);
}

using Identity = std::tuple<std::size_t, int, int>;

// For a record that a later one may replace, what the two have in common.
std::optional<Identity> identity_of(const Event& event) {
  if (const auto* read = std::get_if<LogRead>(&event)) return Identity{event.index(), read->end.file, 0};
  if (const auto* error = std::get_if<Printed>(&event))
    return Identity{event.index(), error->place.file, error->number};
  if (std::holds_alternative<RareLines>(event)) return Identity{event.index(), 0, 0};
  if (const auto* dump = std::get_if<PrintedStacks>(&event))
    return Identity{event.index(), dump->place.file, dump->number};
  return std::nullopt;
}

class Compactor {
 public:
  void survey(std::int64_t number, const Record& record, bool is_old) {
    if (const auto* asked = std::get_if<SnapshotAsked>(&record.event)) {
      auto& numbers = snapshots_[asked->occasion];
      if (numbers.size() == kKeptSnapshots) numbers.erase(numbers.begin());
      numbers.insert(asked->snapshot);
    }
    if (const auto identity = identity_of(record.event)) last_versions_[*identity] = number;
    if (!is_old) return;
    old_lines_ = number + 1;
    gap_ = record.time / kPoints;
    last_lines_[key_of(record)] = number;
    const auto* sample = std::get_if<Counters>(&record.event);
    if (sample == nullptr) return;
    // When the job last moved decides whether it hangs.
    for (const auto& rank : sample->ranks) {
      const auto calls = rank.nccl_calls.value_or(0) + rank.nccl_kernel_events.value_or(0);
      if (std::exchange(nccl_calls_[rank.rank], calls) != calls || !rank.traffic.empty())
        last_moves_[record.node.value_or(0)] = number;
    }
  }

  [[nodiscard]] bool keeps_snapshot(int number) const {
    return std::any_of(snapshots_.begin(), snapshots_.end(),
                       [&](const auto& entry) { return entry.second.contains(number); });
  }

  // What takes the line's place.
  std::string rewrite(std::int64_t number, const std::string& line, Record& record) {
    if (const auto snapshot = snapshot_of(record.event)) return keeps_snapshot(*snapshot) ? line : "";
    if (number >= old_lines_) return line;
    if (const auto identity = identity_of(record.event)) return last_versions_[*identity] == number ? line : "";
    const auto key = key_of(record);
    const bool is_last = last_lines_[key] == number;
    auto& event = record.event;
    if (std::holds_alternative<StackPoll>(event)) return "";
    if (is_any<Warning, Xid, Dying, SignalPassed, Inventory, WatchdogLine, StallNotice, Raised>(event))
      return is_last || ++repeats_[key] <= (record.node ? kMostRepeats / 10 : kMostRepeats) ? line : "";
    if (!is_any<Counters, ProfileSummary, Health>(event)) return line;
    auto* sample = std::get_if<Counters>(&event);
    // The first rounds are what a decay of the pace is measured against.
    const bool is_early = ++repeats_[key] <= (std::holds_alternative<ProfileSummary>(event) ? kPoints : 1);
    const bool is_kept = is_last || is_early || record.time - kept_at_[key] >= gap_ ||
                         (sample != nullptr && last_moves_[key.second] == number);
    if (is_kept) kept_at_[key] = record.time;
    if (sample == nullptr) return is_kept ? line : "";
    is_kept ? dropped_.complete(*sample) : dropped_.drop(*sample);
    return is_kept ? stored_form(record).line : "";
  }

 private:
  using Key = std::pair<std::size_t, Node>;

  static Key key_of(const Record& record) { return {record.event.index(), record.node.value_or(0)}; }

  template <typename... Types>
  static bool is_any(const Event& event) {
    return (std::holds_alternative<Types>(event) || ...);
  }

  std::map<Occasion, std::set<int>> snapshots_;
  std::int64_t old_lines_ = 0;
  Millis gap_{};
  std::map<Key, std::int64_t> last_lines_;
  std::map<Identity, std::int64_t> last_versions_;
  std::map<Node, std::int64_t> last_moves_;
  std::map<Rank, std::int64_t> nccl_calls_;
  std::map<Key, int> repeats_;
  std::map<Key, Millis> kept_at_;
  DroppedSamples dropped_;
};

}  // namespace

std::uint64_t size_of_records(const std::string& directory) {
  auto size = file_size(directory + "/" + kEventsFile);
  for (const auto& name : list_directory(directory + "/blobs")) size += file_size(strf("{}/blobs/{}", directory, name));
  return size;
}

void compact_records(const std::string& directory, std::uint64_t whole_bytes) {
  const auto path = directory + "/" + kEventsFile;
  Compactor compactor;
  auto left = file_size(path);
  each_line(path, [&](std::int64_t number, const std::string& line, std::optional<Record>& record) {
    left -= std::min<std::uint64_t>(left, line.size());
    if (record) compactor.survey(number, *record, left > whole_bytes);
  });

  replace_file(path, [&](const WritePiece& write) {
    each_line(path, [&](std::int64_t number, const std::string& line, std::optional<Record>& record) {
      write(record ? compactor.rewrite(number, line, *record) : line);
    });
  });
  for (const auto& name : list_directory(directory + "/blobs")) {
    const auto parts = split(name, "-.");
    if (const auto number = parts.size() > 1 && parts[0] == "snapshot" ? parse_number<int>(parts[1]) : std::nullopt;
        number && !compactor.keeps_snapshot(*number))
      ::unlink(strf("{}/blobs/{}", directory, name).c_str());
  }
}

}  // namespace rankwatch
