// Turns other launchers' logs and tools' output into records, as they stream by.
#pragma once

#include <functional>
#include <memory>

#include "common/records/records.h"

namespace rankwatch {

// Part of a log, for a report.
struct Excerpt {
  std::string name;
  std::string text;
};

// The records of a job that was not watched, with the nodes that they refer to. A node may have no name.
struct ImportedLogs {
  Manifest manifest;
  std::vector<Record> records;
};

class LogImporter {
 public:
  // The listener gets every line without its tags, and its source's key. That is several times slower.
  using Listener = std::function<void(const std::string& source, std::string_view text)>;

  explicit LogImporter(Listener listener = {});
  LogImporter(const LogImporter&) = delete;
  LogImporter& operator=(const LogImporter&) = delete;
  ~LogImporter();

  void begin_file(const std::string& name);
  // False if the file is neither text nor a flight recorder's dump; the rest of it can then be left out.
  bool add(std::string_view bytes);
  void end_file();
  void warn(const std::string& text);

  ImportedLogs finish();
  [[nodiscard]] std::vector<Excerpt> excerpts() const;

 private:
  class Reader;
  std::unique_ptr<Reader> reader_;
};

}  // namespace rankwatch
