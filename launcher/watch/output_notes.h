// Picks what is evidence out of the ranks' output as it passes: NCCL's log, and the table of nccl-tests.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "common/wire/messages.h"
#include "diagnostics/import/parsers/nccl_tests.h"

namespace rankwatch {

class OutputNotes {
 public:
  void add(const Output& output, const std::function<void(const Event&)>& record);

 private:
  void add_line(Rank rank, std::string_view line, const std::function<void(const Event&)>& record);

  std::map<std::pair<Rank, bool>, std::string> unfinished_;
  std::map<Rank, std::set<std::string>> told_;
  NcclTestsReader benchmark_;
  bool in_benchmark_ = false;
};

}  // namespace rankwatch
