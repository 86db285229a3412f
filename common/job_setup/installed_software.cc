#include "common/job_setup/installed_software.h"

#include <sys/resource.h>

#include <algorithm>
#include <filesystem>

#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

// In the order in which Python looks.
Strings folders_of(const std::string& interpreter, std::string version, const Program& program) {
  Strings folders;
  for (const auto& folder : split(variable_of(program.environment, "PYTHONPATH"), ":"))
    folders.push_back(folder.starts_with('/') ? folder : program.directory + "/" + folder);
  const auto prefix = std::filesystem::path{interpreter}.parent_path().parent_path().string();
  // A free-threaded Python may be named python3.14, and its folder is python3.14t all the same.
  if (!file_exists(strf("{}/lib/{}", prefix, version)) && file_exists(strf("{}/lib/{}t", prefix, version)))
    version += 't';
  if (!file_exists(prefix + "/pyvenv.cfg"))
    folders.push_back(strf("{}/.local/lib/{}/site-packages", variable_of(program.environment, "HOME"), version));
  for (const auto* pattern :
       {"/lib/*/site-packages", "/lib64/*/site-packages", "/local/lib/*/dist-packages", "/lib/python3/dist-packages"}) {
    auto folder = std::string{pattern};
    if (const auto star = folder.find('*'); star != std::string::npos) folder.replace(star, 1, version);
    folders.push_back(prefix + folder);
  }
  return folders;
}

std::string interpreter_of(const Program& program) {
  const auto& command = program.command.front();
  return base_name(command).starts_with("python") ? command
                                                  : find_program("python3", variable_of(program.environment, "PATH"));
}

// Empty if there is no such file.
std::string real_path(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::canonical(path, ignored).string();
}

void add_python(Environment& facts, const Program& program) {
  if (const auto real = real_path(interpreter_of(program)); !real.empty()) facts["interpreter"] = real;
  for (const auto& folder : package_folders(program)) {
    for (const auto& entry : list_directory(folder)) {
      const auto words = split(entry.substr(0, entry.rfind('.')), "-");  // "torch-2.4.0.dist-info"
      if (words.size() >= 2 && (entry.ends_with(".dist-info") || entry.ends_with(".egg-info")))
        facts.emplace("package " + lower_case(words[0]), words[1]);
    }
  }
}

}  // namespace

Strings package_folders(const Program& program) {
  const auto interpreter = interpreter_of(program);
  const auto real = real_path(interpreter);
  return real.empty() ? Strings{} : folders_of(interpreter, std::string{base_name(real)}, program);
}

Inventory installed_software(const Program& program) {
  Environment facts;
  add_python(facts, program);
  for (const auto& word : split(read_file("/proc/driver/nvidia/version").value_or(""), " \n")) {
    if (contains(word, ".") && word.find_first_not_of("0123456789.") == std::string::npos)
      facts.emplace("driver", word);
  }
  for (const auto& [name, resource] : {std::pair{"open files", RLIMIT_NOFILE},
                                       {"locked memory", RLIMIT_MEMLOCK},
                                       {"stack size", RLIMIT_STACK},
                                       {"address space", RLIMIT_AS}}) {
    rlimit limit{};
    if (::getrlimit(resource, &limit) == 0)
      facts[strf("limit on {}", name)] = limit.rlim_cur == RLIM_INFINITY ? "unlimited" : std::to_string(limit.rlim_cur);
  }
  for (const auto& [name, value] : program.environment) {
    if (starts_with_any(name, {"NCCL_", "TORCH_NCCL_"}))
      facts["variable " + name] = looks_secret(name, value) ? "(not stored)" : shortened(value, 200);
  }
  return {.topic = "installed", .facts = facts};
}

}  // namespace rankwatch
