#include "agent/probes/proc/proc.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <map>

#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

std::vector<int> numbers_in(const Strings& words) {
  std::vector<int> numbers;
  for (const auto& word : words) {
    if (const auto number = parse_number<int>(word)) numbers.push_back(*number);
  }
  return numbers;
}

std::vector<int> listed_children(Pid pid) {
  std::string text;
  for (const int tid : threads_of(pid)) text += read_file(task_path(pid, tid, "children")).value_or("");
  return numbers_in(split(text, " \n"));
}

std::function<std::vector<int>(int)> children_finder() {
  // The children files need CONFIG_PROC_CHILDREN.
  if (file_exists(task_path(::getpid(), ::getpid(), "children"))) return listed_children;
  std::map<int, std::vector<int>> children;
  for (const auto& process : all_processes()) children[process.parent].push_back(process.pid);
  return [children](Pid pid) mutable { return children[pid]; };
}

std::string_view take_until(std::string_view& text, char separator) {
  const auto piece = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), piece.size() + 1));
  return piece;
}

}  // namespace

std::string proc_path(Pid pid, std::string_view entry) { return strf("/proc/{}/{}", pid, entry); }
std::string task_path(Pid pid, int tid, std::string_view entry) { return strf("/proc/{}/task/{}/{}", pid, tid, entry); }

std::optional<ProcessInfo> parse_stat(std::string_view text) {
  const auto open = text.find(" (");
  const auto close = text.rfind(") ");  // the name itself may hold anything
  if (open == std::string::npos || close == std::string::npos) return std::nullopt;
  const auto fields = split(trim(text.substr(close + 2)), " ");
  if (fields.size() < 20) return std::nullopt;
  // Numbered as in proc(5).
  const auto field = [&](int number) { return parse_number<std::int64_t>(fields[number - 3]).value_or(0); };
  const auto ticks = [&](int number) {
    return Millis{(field(number) + field(number + 1)) * 1000 / ::sysconf(_SC_CLK_TCK)};
  };
  return ProcessInfo{.pid = parse_number<int>(text.substr(0, open)).value_or(0),
                     .parent = static_cast<int>(field(4)),
                     .session = static_cast<int>(field(6)),
                     .state = fields[0][0],
                     .name = std::string{text.substr(open + 2, close - open - 2)},
                     .cpu = ticks(14),
                     .reaped_cpu = ticks(16),
                     .reaped_faults = field(11),
                     .resident_bytes = fields.size() > 21 ? field(24) * ::sysconf(_SC_PAGESIZE) : 0,
                     .threads = static_cast<int>(field(20)),
                     .start_time = static_cast<std::uint64_t>(field(22)),
                     .wait_status = fields.size() > 49 ? static_cast<int>(field(52)) : 0};
}

std::optional<ProcessInfo> read_process(Pid pid) { return parse_stat(read_file(proc_path(pid, "stat")).value_or("")); }

std::vector<ProcessInfo> all_processes() {
  std::vector<ProcessInfo> processes;
  for (const Pid pid : numbers_in(list_directory("/proc"))) {
    if (auto process = read_process(pid)) processes.push_back(std::move(*process));
  }
  return processes;
}

std::vector<ProcessInfo> descendants_of(Pid pid) {
  const auto children_of = children_finder();
  std::vector<ProcessInfo> found;
  const auto add_children = [&](Pid parent) {
    for (const int child : children_of(parent)) {
      auto process = read_process(child);
      if (process && !process->is_dead() && (process->parent == parent || process->parent == pid)) {
        found.push_back(std::move(*process));
      }
    }
  };
  add_children(pid);
  for (std::size_t next = 0; next < found.size();) add_children(found[next++].pid);
  return found;
}

std::vector<int> threads_of(Pid pid) {
  auto tids = numbers_in(list_directory(proc_path(pid, "task")));
  std::sort(tids.begin(), tids.end(), [pid](int a, int b) { return std::pair{a != pid, a} < std::pair{b != pid, b}; });
  return tids;
}

std::uint64_t field_of(std::string_view text, std::string_view key, int base) {
  while (!text.empty()) {
    auto line = take_until(text, '\n');
    if (take_until(line, ':') != key) continue;
    line = trim(line);
    return parse_number<std::uint64_t>(take_until(line, ' '), base).value_or(0);
  }
  return 0;
}

std::optional<Environment> variables_at_start(Pid pid) {
  const auto block = read_file(proc_path(pid, "environ"));
  if (!block) return std::nullopt;
  Environment environment;
  for (std::string_view text = *block; !text.empty();) {
    auto entry = take_until(text, '\0');
    const auto name = take_until(entry, '=');
    environment.emplace(name, entry);
  }
  return environment;
}

std::string variable_in(Pid pid, std::string_view name) {
  const auto content = read_file(proc_path(pid, "environ")).value_or("");
  for (std::string_view text = content; !text.empty();) {
    auto entry = take_until(text, '\0');
    if (take_until(entry, '=') == name) return std::string{entry};
  }
  return {};
}

std::string command_of(Pid pid) {
  return join(split(read_file(proc_path(pid, "cmdline"), 4096).value_or(""), std::string_view{"\0\n", 2}), " ");
}

std::vector<OpenFile> open_files_of(Pid pid) {
  std::vector<OpenFile> files;
  for (const int fd : numbers_in(list_directory(proc_path(pid, "fd")))) {
    files.push_back({.fd = fd, .target = read_link(proc_path(pid, strf("fd/{}", fd)))});
  }
  return files;
}

UniqueFd open_memory_file(Pid pid, int descriptor, std::string_view name) {
  const auto path = proc_path(pid, strf("fd/{}", descriptor));
  return read_link(path).starts_with(strf("/memfd:{}", name)) ? open_file(path, O_RDONLY | O_NONBLOCK) : UniqueFd{};
}

std::uint64_t socket_inode(std::string_view target) {
  if (!target.starts_with("socket:[")) return 0;
  return parse_number<std::uint64_t>(target.substr(8, target.size() - 9)).value_or(0);
}

Mappings mappings_of(Pid pid, std::size_t most_bytes) {
  auto content = read_file(proc_path(pid, "maps"), most_bytes).value_or("");
  content.resize(content.rfind('\n') + 1);
  Mappings mappings;
  for (std::string_view text = content; !text.empty();) {
    auto line = take_until(text, '\n');
    const auto hex = [&](char end) { return parse_number<std::uint64_t>(take_until(line, end), 16).value_or(0); };
    auto& mapping = mappings.emplace_back();
    mapping.start = hex('-');
    mapping.end = hex(' ');
    const auto permissions = take_until(line, ' ');
    mapping.executable = contains(permissions, "x");
    mapping.shared = permissions.starts_with('r') && permissions.ends_with('s');
    mapping.offset = hex(' ');
    mapping.file = take_until(line, ' ');
    mapping.file.append(":").append(take_until(line, ' '));
    mapping.path = trim(line);
  }
  return mappings;
}

const Mapping* mapping_at(const Mappings& mappings, std::uint64_t address) {
  const auto found =
      std::partition_point(mappings.begin(), mappings.end(), [&](const Mapping& m) { return m.end <= address; });
  return found != mappings.end() && found->start <= address ? &*found : nullptr;
}

}  // namespace rankwatch
