// Tells the errors that a program has caught and printed from those that ended it. survival.h sets them aside.
#pragma once

#include <map>
#include <set>
#include <string>

#include "diagnostics/model/endings.h"

namespace rankwatch {

class CaughtErrors {
 public:
  CaughtErrors(const OutputModel& output, const Endings& endings);

  // This holds even for an error that looks like the end of its process.
  [[nodiscard]] bool was_caught(const LogEvent& event) const;
  // This holds only for one that does not.
  [[nodiscard]] bool was_caught_before_calm_end(const LogEvent& event) const;

 private:
  [[nodiscard]] bool is_caught_again_and_again(const LogEvent& event) const;
  [[nodiscard]] bool is_caught_at_each_step(const LogEvent& event) const;
  [[nodiscard]] bool is_one_of_many_caught(const LogEvent& event) const;
  [[nodiscard]] bool is_of_optional_module(const LogEvent& event) const;
  [[nodiscard]] bool is_of_tested_script(const LogEvent& event) const;
  [[nodiscard]] bool is_of_query(const LogEvent& event) const;
  [[nodiscard]] bool was_caught_well_before_ending(const LogEvent& event) const;
  [[nodiscard]] bool was_caught_before_calm_pages(const LogEvent& event) const;
  [[nodiscard]] bool was_caught_before_last_bar(const LogEvent& event) const;

  const OutputModel& output_;
  const Endings& endings_;
  std::set<std::string> uncaught_types_;
  std::set<std::string_view> failed_scripts_;
  std::set<std::string> error_types_of_scripts_;
  std::map<int, std::int64_t> repeats_of_workers_;          // by file
  std::map<std::string, std::set<Pid>> processes_gone_on_;  // by the type of error
};

}  // namespace rankwatch
