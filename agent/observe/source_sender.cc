#include "agent/observe/source_sender.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>
#include <sstream>

#include "agent/probes/proc/proc.h"
#include "common/base/files.h"
#include "common/records/code_origin.h"
#include "common/records/secrets.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostSourceFiles = 64;
constexpr std::size_t kLargestSourceFile = 512 << 10;
constexpr std::size_t kLongestSourceLine = 300;
constexpr int kMostReadings = 3;  // threads that a dead file system may hold
constexpr Millis kSourceDeadline = 1s;
constexpr Millis kClockSlack = 2s;

// By the wall clock.
Millis start_of(Pid pid) {
  timespec since_boot{};
  ::clock_gettime(CLOCK_BOOTTIME, &since_boot);
  const auto ticks = static_cast<std::int64_t>(read_process(pid).value_or(ProcessInfo{}).start_time);
  return wall_clock_now() - std::chrono::seconds{since_boot.tv_sec} + Millis{1000 * ticks / ::sysconf(_SC_CLK_TCK)};
}

// The indentation stays, since it shows which conditions hold a line.
std::string stored_line(const std::string& line) {
  const auto indentation = line.substr(0, line.find_first_not_of(" \t"));
  return is_secret_source_line(line) ? indentation + "# (this line may hold a secret, and is not stored)"
                                     : shortened(line.substr(0, line.find_last_not_of('\r') + 1), kLongestSourceLine);
}

}  // namespace

std::vector<SourceSender::Place> SourceSender::places_in(const std::vector<RankStacks>& ranks,
                                                         const Strings& own_packages) {
  std::vector<Place> places;
  std::set<std::pair<std::string, int>> seen;
  const auto add = [&](Pid pid, const Frames& frames) {
    for (const auto& frame : frames) {
      const bool is_own = frame.module.empty() ? is_own_python_file(frame.file, own_packages) : is_own_code(frame);
      if (is_own && frame.line > 0 && seen.emplace(frame.file, frame.line).second)
        places.push_back({pid, frame.file, frame.line});
    }
  };
  for (const auto& rank : ranks) {
    for (const auto& process : rank.processes) {
      for (const auto& thread : process.threads) {
        add(process.pid, thread.python);
        add(process.pid, thread.native);
      }
      for (const auto& call : rank.collectives) add(process.pid, call.site);
      if (!rank.profile) continue;
      for (const auto& sample : rank.profile->samples) add(process.pid, sample.python);
      for (const auto& sample : rank.profile->helpers) add(process.pid, sample.python);
    }
  }
  return places;
}

// The process may be in a container, which has other files than we have.
std::optional<SourceSender::File> SourceSender::read(const Place& place) {
  const auto file = open_file(proc_path(place.pid, place.file.starts_with('/') ? "root" : "cwd/") + place.file,
                              O_RDONLY | O_NONBLOCK);
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  File source{.is_newer = std::chrono::seconds{status.st_mtim.tv_sec} > start_of(place.pid) + kClockSlack};
  std::istringstream text{read_to_end(file.get(), kLargestSourceFile).value_or("")};
  for (std::string line; std::getline(text, line);) source.lines.push_back(std::move(line));
  return source;
}

void SourceSender::send_known(const std::vector<Place>& places, Reach reach) {
  for (const auto& place : places) {
    const auto known = files_.find(place.file);
    if (known == files_.end()) continue;
    auto& file = known->second;
    const int last = std::min(place.line + reach.after, static_cast<int>(file.lines.size()));
    for (int line = std::max(place.line - reach.before, 1); line <= last; ++line) {
      SourceLines run{.file = place.file, .first_line = line, .is_newer = file.is_newer};
      for (; line <= last && file.sent.insert(line).second; ++line)
        run.lines.push_back(stored_line(file.lines[line - 1]));
      if (!run.lines.empty()) on_event_(std::move(run));
    }
  }
}

void SourceSender::send(std::vector<Place> places, Reach reach, const Callback& on_sent) {
  std::map<std::string, Place> unread;
  for (const auto& place : places) {
    if (!files_.contains(place.file) && !place.file.starts_with('<') &&
        files_.size() + unread.size() < kMostSourceFiles)
      unread.emplace(place.file, place);
  }
  send_known(places, reach);
  if (unread.empty() || readings_ >= kMostReadings) return on_sent();
  const auto finish = [this, number = ++last_number_] {
    if (const auto entry = waiting_.extract(number)) entry.mapped().first();
  };
  waiting_[last_number_] = {on_sent, loop_.after(kSourceDeadline, finish)};
  ++readings_;
  const auto read_all = [this, unread, places = std::move(places), reach, finish]() -> Callback {
    std::map<std::string, File> files;
    for (const auto& [name, place] : unread) {
      if (auto file = read(place)) files[name] = std::move(*file);
    }
    return [this, files, places, reach, finish] {
      --readings_;
      files_.insert(files.begin(), files.end());
      send_known(places, reach);
      finish();
    };
  };
  fail_soft_.in_background("reading the job's source", read_all, [this](const std::string& /*why*/) { --readings_; });
}

void SourceSender::forget_sent() {
  for (auto& [name, file] : files_) file.sent.clear();
}

}  // namespace rankwatch
