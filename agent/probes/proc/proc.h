// Processes and threads as /proc shows them. Any of them may end at any moment, so absence is never an error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/duration.h"
#include "common/base/environment.h"
#include "common/base/ids.h"
#include "common/base/unique_fd.h"

namespace rankwatch {

std::string proc_path(Pid pid, std::string_view entry);
std::string task_path(Pid pid, int tid, std::string_view entry);

// Reading this never waits for the process's memory lock, which a stuck driver may hold.
struct ProcessInfo {
  Pid pid = 0;
  Pid parent = 0;
  int session = 0;
  char state = '?';
  std::string name;
  Millis cpu{};
  Millis reaped_cpu{};             // of the children that it has waited for
  std::int64_t reaped_faults = 0;  // their page faults, of which every child has some
  std::int64_t resident_bytes = 0;
  int threads = 0;
  std::uint64_t start_time = 0;  // with the pid, it identifies a process
  int wait_status = 0;           // of a zombie, as its parent will get it

  // A main thread that has left before the others shows as a zombie too.
  [[nodiscard]] bool is_dead() const { return (state == 'Z' || state == 'X') && threads <= 1; }
  [[nodiscard]] bool is_profiler() const { return starts_with_any(name, {"nsys", "QuadD", "QdstrmImporter"}); }
};

std::optional<ProcessInfo> parse_stat(std::string_view text);
std::optional<ProcessInfo> read_process(Pid pid);
std::vector<ProcessInfo> all_processes();
// The living descendants, parents before their children.
std::vector<ProcessInfo> descendants_of(Pid pid);
// The main thread comes first.
std::vector<int> threads_of(Pid pid);

// The number after "key:" in a file such as status or io; 0 if there is none.
std::uint64_t field_of(std::string_view text, std::string_view key, int base = 10);

// These three can wait forever on a stuck process.
std::optional<Environment> variables_at_start(Pid pid);
std::string variable_in(Pid pid, std::string_view name);
std::string command_of(Pid pid);

struct OpenFile {
  int fd = 0;
  std::string target;  // a path, "pipe:[7]", "socket:[9]"
};
std::vector<OpenFile> open_files_of(Pid pid);
// Opens a descriptor of the process for reading, if it is a file in memory (memfd_create) of that name.
UniqueFd open_memory_file(Pid pid, int descriptor, std::string_view name);
// 0 if `target` is no socket.
std::uint64_t socket_inode(std::string_view target);

struct Mapping {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t offset = 0;
  bool executable = false;
  bool shared = false;  // and readable
  std::string file;     // device and inode
  std::string path;
};
using Mappings = std::vector<Mapping>;
// The mappings at the lowest addresses, from the first `most_bytes` of the list. The kernel takes milliseconds to list
// all of PyTorch's.
Mappings mappings_of(Pid pid, std::size_t most_bytes = SIZE_MAX);
const Mapping* mapping_at(const Mappings& mappings, std::uint64_t address);

}  // namespace rankwatch
