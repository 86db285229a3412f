// The layout of a run directory, and reading one. docs/run-directory.md describes the format.
#pragma once

#include <functional>

#include "common/base/rank_set.h"
#include "common/records/records.h"

namespace rankwatch {

enum class Stream { output, errors };

// A pair of streams has the number of the command that writes it. Where a launcher sends its ranks' output to files
// instead, a file that one found rank has to itself has that rank's number above the first of these, and a file that
// several share has the lowest one's above the second.
constexpr int kFirstOwnFile = kMostRanks;
constexpr int kFirstSharedFile = 2 * kMostRanks;

// Paths within a run directory.
constexpr auto kManifestFile = "manifest.json";
constexpr auto kEventsFile = "events.jsonl";
constexpr auto kReportFile = "report.json";
constexpr auto kRetryFile = "retry";
constexpr auto kStacksBlob = "stacks.json";
constexpr auto kTableBlob = "nvidia-smi.txt";
constexpr auto kXmlBlob = "nvidia-smi.xml";
constexpr auto kRasBlob = "ras.txt";
std::string profile_file(Rank rank);
std::string log_file(Rank rank, Stream stream);
std::string blob_file(int snapshot, Node node, std::string_view name);

struct StoredFile {
  std::string path;  // within the run directory
  std::string content;
};

// Stacks and tool output go to files of their own, which must be in place before the line is appended.
struct StoredRecord {
  std::vector<StoredFile> blobs;
  std::string line;
};
StoredRecord stored_form(const Record& record);
std::string stored_form(const Manifest& manifest);

// Throws Error if `directory` holds no run, or one of a newer format.
Manifest read_manifest(const std::string& directory);

// A line of events.jsonl, without what is in its blobs. Throws Error.
Record parse_record(std::string_view line);

// In order. A torn last line and unknown types are skipped; any other damage comes as a Warning record.
void read_records(const std::string& directory, const Manifest& manifest,
                  const std::function<void(const Record&)>& take);
// Whether the last lines of events.jsonl hold the run's end.
bool has_ended(const std::string& directory);
// Reads no further than the launch, so it is quick in a run of any length. Nothing if there has been none.
std::optional<Record> read_launch(const std::string& directory, const Manifest& manifest);

}  // namespace rankwatch
