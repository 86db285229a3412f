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

constexpr std::uint64_t kLongestEnd = 256 << 20;  // of a log that is cut: copying more would hold up the others
constexpr std::uint64_t kShortestLog = 32 << 10;  // that is worth cutting

}  // namespace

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
  if (record_bytes_ <= std::max(max_bytes_ / 3, compacted_bytes_ + max_bytes_ / 10)) return;
  open_.clear();
  compacted_bytes_ = record_bytes_;
  compact_records(directory_, max_bytes_ / 12);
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
