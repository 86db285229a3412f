// Turns other launchers' logs and tools' output into evidence, as they stream by.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "diagnostics/model/job_model.h"

namespace rankwatch {

// Part of a log, for a report.
struct Excerpt {
  std::string name;
  std::string text;
};

class LogImporter {
 public:
  // Gets every line without its tags, and its source's key. That is several times slower.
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

  JobModel finish();
  [[nodiscard]] std::vector<Excerpt> excerpts() const;

 private:
  class Reader;
  std::unique_ptr<Reader> reader_;
};

}  // namespace rankwatch
