// Reads a log's lines one by one, into findings.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "common/records/gpus.h"
#include "diagnostics/import/error_reader.h"
#include "diagnostics/import/line_filter.h"
#include "diagnostics/import/parsers/nccl_tests.h"
#include "diagnostics/import/printed_report.h"
#include "diagnostics/import/rank_map.h"

namespace rankwatch {

class LogLines {
 public:
  using Listener = std::function<void(const std::string& source, std::string_view text)>;

  struct HostXid {
    std::string host;
    Xid xid;
  };

  explicit LogLines(Listener listener) : listener_{std::move(listener)} {}

  void begin_file(const std::string& name);
  void add(std::string_view line, bool redraws);
  void end_file();

  [[nodiscard]] const LogSource& owner() const { return owner_; }

  LogFindings findings;
  RankMap rank_map;
  std::vector<HostXid> xids;
  NcclTestsReader benchmark;
  std::map<std::string, std::set<std::string>> transports;  // by host

 private:
  using Kind = LineKind;

  Kind read(std::string_view raw, bool redraws);
  Kind read_piece(TaggedLine line);
  bool read_dump(const TaggedLine& line);
  bool read_nccl(TaggedLine& line);
  bool read_stall(std::string_view text);
  bool read_xid(const TaggedLine& line);

  Listener listener_;
  ErrorReader errors_{findings};
  LogSource owner_;
  LogSource last_source_;
  std::string before_redraw_;  // a line that was passed over, whose tags the next may need
  LogPlace place_;
  std::int64_t attentive_until_ = 0;
  std::map<std::string, std::pair<std::size_t, std::int64_t>> dumps_;  // by source: which one, and its last line
  std::size_t frames_kept_ = 0;
  std::int64_t missing_ranks_at_ = -10;
  LineFilter filter_;
  OwnOutput own_output_;
};

}  // namespace rankwatch
