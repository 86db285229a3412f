#include "agent/probes/proc/own_rank.h"

#include <fcntl.h>

#include "agent/probes/python/python_interpreter.h"
#include "agent/probes/python/python_objects.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostVariables = 16384;  // Kubernetes adds several for each service
constexpr std::size_t kLargestEnvironment = 4 << 20;
constexpr std::size_t kLongestVariable = 128 << 10;  // the limit of execve(2)
constexpr int kEnvironmentAttempts = 3;
constexpr int kMostInterpreters = 16;
constexpr Address kMostGroups = 64;

// Nothing if it has no end.
std::optional<std::string> c_string_at(const Memory& memory, Address address) {
  for (std::size_t length = 256; length <= kLongestVariable; length *= 8) {
    auto bytes = memory.bytes(address, length);
    if (const auto end = bytes.find('\0'); end != std::string::npos) return bytes.substr(0, end);
    if (bytes.size() < length) break;
  }
  return std::nullopt;
}

// Nothing if the list is broken.
std::optional<Environment> variables_listed_at(const Memory& memory, Address list) {
  Environment environment;
  if (list == 0) return environment;  // after clearenv(3)
  std::size_t size = 0;
  for (std::size_t index = 0; index < kMostVariables && size < kLargestEnvironment; ++index) {
    const auto address = memory.read<Address>(list + index * sizeof(Address));
    if (address == 0) return environment;
    const auto entry = address ? c_string_at(memory, *address) : std::nullopt;
    if (!entry) break;
    size += entry->size();
    if (const auto equals = entry->find('='); equals != std::string::npos)
      environment.emplace(entry->substr(0, equals), entry->substr(equals + 1));
  }
  return std::nullopt;
}

// c10d::ProcessGroup has the members `int rank_` and `int size_` side by side. What comes before them depends on the
// version: the table of virtual functions and the counts of references always, and a pointer to the store since 2.0.
std::optional<int> rank_in_process_group(const Memory& memory, Address group, int world_size) {
  const auto bytes = memory.bytes(group, 64);
  for (Address at = 2 * sizeof(Address); at < bytes.size(); at += sizeof(Address)) {
    const auto found = plain_at<GroupRank>(bytes, at);
    if (found && found->world_size == world_size && found->rank >= 0 && found->rank < world_size) return found->rank;
  }
  return std::nullopt;
}

// `_pg_group_ranks` maps each group to a dict of its members. The default group is made first.
std::optional<GroupRank> default_group_in(const Memory& memory, const PythonLayout& layout, Address modules) {
  const PythonObjects objects{memory, layout};
  const auto c10d = objects.globals_of(objects.value_of(modules, "torch.distributed.distributed_c10d"));
  const auto groups = objects.items(objects.value_of(c10d, "_pg_group_ranks"), kMostGroups);
  if (groups.empty() || !objects.has_type(groups.front().value, "dict")) return std::nullopt;
  const auto world_size = static_cast<int>(objects.length(groups.front().value));
  // An instance of pybind11's has the pointer to its C++ object right after Python's own header.
  const auto rank = rank_in_process_group(memory, memory.pointer(groups.front().key + layout.object_size), world_size);
  if (!rank) return std::nullopt;
  return GroupRank{.rank = *rank, .world_size = world_size};
}

}  // namespace

std::optional<Environment> live_environment(Pid pid) {
  const auto file = open_file(proc_path(pid, "mem"), O_RDONLY);
  const Memory memory{file.get()};
  const auto variable = file ? LoadedObjects{pid, memory}.exported("__environ") : std::nullopt;
  for (int attempt = 0; variable && attempt < kEnvironmentAttempts; ++attempt) {
    const auto list = memory.read<Address>(*variable);
    if (!list) break;
    auto environment = variables_listed_at(memory, *list);
    // setenv(3) may have moved the list meanwhile.
    if (environment && memory.read<Address>(*variable) == list) return environment;
  }
  return std::nullopt;
}

std::optional<GroupRank> torch_group_of(Pid pid) {
  const auto file = open_file(proc_path(pid, "mem"), O_RDONLY);
  const Memory memory{file.get()};
  const auto python = file ? exported_interpreter(pid, memory) : std::nullopt;
  const auto layout = python ? python_layout(python->minor, memory, python->runtime) : std::nullopt;
  if (!layout) return std::nullopt;
  auto interpreter = memory.pointer(python->runtime + layout->runtime_interpreters);
  for (int count = 0; interpreter != 0 && count < kMostInterpreters; ++count) {
    if (const auto group = default_group_in(memory, *layout, memory.pointer(interpreter + layout->interpreter_modules)))
      return group;
    interpreter = memory.pointer(interpreter + layout->interpreter_next);
  }
  return std::nullopt;
}

}  // namespace rankwatch
