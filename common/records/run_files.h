// The files of a run directory, kept within a size: half of it is for the logs, and a third for the records.
// The rest is room for making them smaller. The records stay far below a large share, so that a replay is quick.
#pragma once

#include <map>

#include "common/base/unique_fd.h"
#include "common/records/run_directory.h"

namespace rankwatch {

class RunFiles {
 public:
  RunFiles(std::string directory, const Manifest& manifest);

  // Call it before the first write. The directory may hold what a killed coordinator has written.
  void take_stock();

  // These write all or nothing, and throw Error.
  void append(const StoredFile& file);
  void replace(const StoredFile& file);
  void make_room();

 private:
  struct Log {
    std::uint64_t size = 0;
    bool is_cut = false;
  };

  void cut_longest_log();

  std::string directory_;
  std::uint64_t max_bytes_;
  std::uint64_t max_record_bytes_;
  std::map<std::string, UniqueFd> open_;
  std::map<std::string, Log> logs_;
  std::uint64_t log_bytes_ = 0;
  std::uint64_t record_bytes_ = 0;
  std::uint64_t compacted_bytes_ = 0;  // what the last compaction left
};

}  // namespace rankwatch
