#include "diagnostics/knowledge/own_packages.h"

#include <algorithm>

#include "common/records/code_origin.h"
#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/knowledge/names.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostPackages = 16;
constexpr int kLongestConsoleScript = 40;  // lines; pip writes about ten

bool is_console_script(const Frame& frame) {
  return has_trait(frame, FrameTrait::entry) && frame.line <= kLongestConsoleScript && !frame.file.ends_with(".py") &&
         !frame.file.starts_with('<');
}

}  // namespace

void OwnPackages::learn_from(const Strings& command) {
  for (std::size_t index = 1; index + 1 < command.size(); ++index) {
    if (command[index] != "-m" || !starts_with_any(base_name(command[index - 1]), {"python", "-u"})) continue;
    const auto package = command[index + 1].substr(0, command[index + 1].find('.'));
    if (!is_listed(package, "library-packages")) names_.insert(package);
  }
}

void OwnPackages::learn_from(const Frames& frames) {
  bool follows_start = false;
  for (auto frame = frames.rbegin(); frame != frames.rend() && names_.size() < kMostPackages; ++frame) {
    if (has_trait(*frame, FrameTrait::runs_module) || (frame == frames.rbegin() && is_console_script(*frame))) {
      follows_start = true;
    } else if (follows_start && !is_library_path(frame->file)) {
      return;  // the program is a file of the user's, so what it calls are libraries
    } else if (const auto package = package_of(frame->file); follows_start && !package.empty()) {
      // What a library imports is a library too.
      if (has_trait(*frame, FrameTrait::entry) && is_listed(package, "library-packages")) follows_start = false;
      if (is_listed(package, "library-packages")) continue;
      names_.emplace(package);
      return;
    }
  }
}

void OwnPackages::mark(Frames& frames) const {
  if (names_.empty()) return;
  for (auto& frame : frames) frame.in_own_package = frame.module.empty() && names_.contains(package_of(frame.file));
}

void OwnPackages::learn_and_mark(RankStacks& rank) {
  // Helpers that libraries start, such as compile workers, have programs of their own. So only a process counts whose
  // parents run no Python.
  const auto first = std::find_if(rank.processes.begin(), rank.processes.end(), [](const ProcessStacks& process) {
    return !process.threads.empty() && !process.threads.front().python.empty();
  });
  if (first != rank.processes.end()) learn_from(first->threads.front().python);
  for (auto& process : rank.processes) {
    for (auto& thread : process.threads) mark(thread.python);
  }
  for (auto& call : rank.collectives) mark(call.site);
  if (!rank.profile) return;
  if (!rank.profile->samples.empty()) learn_from(rank.profile->samples.front().python);
  for (auto& sample : rank.profile->samples) mark(sample.python);
  for (auto& sample : rank.profile->helpers) mark(sample.python);
}

}  // namespace rankwatch
