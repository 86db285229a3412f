// Puts Python's tracebacks back together, source by source, and turns errors and known messages into events.
#pragma once

#include <map>
#include <string>

#include "diagnostics/import/log_findings.h"

namespace rankwatch {

class ErrorReader {
 public:
  explicit ErrorReader(LogFindings& findings) : findings_{findings} {}

  // Returns whether the line is part of an error or a known message.
  bool read(const TaggedLine& line, const LogPlace& place);
  void add(LogEvent event);
  void end_file() { streams_.clear(); }

 private:
  struct Stream {
    Strings lines;  // of the latest traceback and those that it is chained to
    Frames frames;  // of one that rich or IPython has drawn
    bool is_open = false;
    bool is_ignored = false;
    int lines_since = 0;
    std::optional<int> local_rank;  // as torch.multiprocessing announces it
    std::optional<std::size_t> event;
  };

  bool continue_traceback(Stream& stream, std::string_view text);
  void end_traceback(Stream& stream, const TaggedLine& line, const LogPlace& place);
  bool read_message(const TaggedLine& line, const LogPlace& place);
  std::optional<std::size_t> keep(LogEvent event);

  LogFindings& findings_;
  std::map<std::string, Stream> streams_;
  std::map<std::string, std::size_t> known_;
  std::map<const Signature*, std::size_t> counts_;
};

}  // namespace rankwatch
