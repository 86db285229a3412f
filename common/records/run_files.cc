#include "common/records/run_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/own_limits.h"
#include "common/records/compaction.h"
#include "common/records/stored_log.h"

namespace rankwatch {
namespace {

constexpr std::uint64_t kLongestEnd = 256 << 20;       // of a log that is cut: copying more would hold up the others
constexpr std::uint64_t kShortestLog = 32 << 10;       // that is worth cutting
constexpr std::uint64_t kRecordBytesOfNode = 4 << 20;  // a quarter of it holds about ten minutes of a stall
constexpr std::uint64_t kLeastRecordBytes = 256 << 20;

void remove_torn_line(const std::string& path) {
  constexpr std::uint64_t kPiece = 64 << 10;
  const auto file = open_file(path, O_RDWR);
  auto size = file ? file_size(path) : 0;
  for (bool is_whole = false; size > 0 && !is_whole;) {
    const auto start = size - std::min(size, kPiece);
    const auto last = read_at(file.get(), start, size - start).rfind('\n');
    is_whole = last != std::string::npos;
    size = is_whole ? start + last + 1 : start;
  }
  if (file && ::ftruncate(file.get(), static_cast<off_t>(size)) != 0) throw os_error("cannot mend " + path);
}

}  // namespace

RunFiles::RunFiles(std::string directory, const Manifest& manifest)
    : directory_{std::move(directory)},
      max_bytes_{static_cast<std::uint64_t>(manifest.policy.max_bytes / (manifest.policy.max_restarts + 1))},
      max_record_bytes_{
          std::min(max_bytes_ / 3, std::max(kLeastRecordBytes, kRecordBytesOfNode * manifest.nodes.size()))} {}

void RunFiles::take_stock() {
  remove_torn_line(directory_ + "/" + kEventsFile);
  record_bytes_ = size_of_records(directory_);
  for (const auto& name : list_directory(directory_ + "/logs")) {
    if (!name.ends_with(".out") && !name.ends_with(".err")) continue;
    const auto path = directory_ + "/logs/" + name;
    const Log log{.size = file_size(path) + file_size(tail_of(path)), .is_cut = file_exists(tail_of(path))};
    logs_["logs/" + name] = log;
    log_bytes_ += log.size;
  }
}

void RunFiles::append(const StoredFile& file) {
  auto* log = file.path.starts_with("logs/") ? &logs_[file.path] : nullptr;
  const auto path = directory_ + "/" + (log != nullptr && log->is_cut ? tail_of(file.path) : file.path);
  if (!open_.contains(path) && open_.size() >= most_open_files() / 4) open_.clear();
  auto& target = open_[path];
  if (!target && make_directories(path.substr(0, path.rfind('/')), 0700))
    target = open_file(path, O_WRONLY | O_CREAT | O_APPEND);
  if (!target) throw os_error("cannot write " + path);
  if (const auto before = ::lseek(target.get(), 0, SEEK_END); !write_all(target.get(), file.content)) {
    const auto error = os_error("cannot write " + path);
    throw ::ftruncate(target.get(), before) == 0 ? error : os_error("cannot mend " + path);
  }
  if (file.path == kEventsFile) record_bytes_ += file.content.size();
  if (log == nullptr) return;
  log->size += file.content.size();
  log_bytes_ += file.content.size();
}

void RunFiles::replace(const StoredFile& file) {
  replace_file(directory_ + "/" + file.path, file.content);
  if (file.path.starts_with("blobs/")) record_bytes_ += file.content.size();
}

void RunFiles::make_room() {
  if (log_bytes_ > std::max(max_bytes_ / 2, kShortestLog * logs_.size())) cut_longest_log();
  // What cannot be made smaller is not tried again at once.
  if (record_bytes_ <= std::max(max_record_bytes_, compacted_bytes_ + max_record_bytes_ * 3 / 10)) return;
  open_.clear();
  compacted_bytes_ = record_bytes_;
  compact_records(directory_, max_record_bytes_ / 4);
  compacted_bytes_ = record_bytes_ = size_of_records(directory_);
}

void RunFiles::cut_longest_log() {
  auto& [name, log] = *std::max_element(logs_.begin(), logs_.end(),
                                        [](const auto& a, const auto& b) { return a.second.size < b.second.size; });
  const auto path = directory_ + "/" + name;
  open_.clear();
  // It is not tried again until as much has come anew, should it fail.
  log_bytes_ -= log.size;
  cut_log(path, std::min(std::exchange(log.size, 0) / 4, kLongestEnd));
  log.is_cut = file_exists(tail_of(path));
  log.size = file_size(path) + file_size(tail_of(path));
  log_bytes_ += log.size;
}

}  // namespace rankwatch
