#include "common/base/environment.h"

#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "common/base/files.h"

namespace rankwatch {

Environment own_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view assignment{*entry};
    const auto equals = assignment.find('=');
    if (equals != std::string_view::npos)
      environment.emplace(assignment.substr(0, equals), assignment.substr(equals + 1));
  }
  return environment;
}

std::string own_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string variable_of(const Environment& environment, const std::string& name) {
  const auto found = environment.find(name);
  return found != environment.end() ? found->second : "";
}

bool looks_secret(std::string_view name, std::string_view value) {
  if (contains_any(lower_case(name), {"secret", "token", "passw", "credential", "auth", "_key", "apikey"})) return true;
  if (contains(value, "://") && contains_any(value, {"@", "?"})) return true;
  const auto words = split(value, "/,:=. ");
  return std::any_of(words.begin(), words.end(), [](const std::string& word) {
    return word.size() >= 20 && word.find_first_of("0123456789") != std::string::npos &&
           word.find_first_not_of("0123456789") != std::string::npos;
  });
}

std::string own_host_name() {
  utsname system{};
  ::uname(&system);
  return system.nodename;
}

std::string find_program(const std::string& command, const std::string& search_path, const std::string& directory) {
  const auto anchored = [&](const std::string& path) { return path.starts_with('/') ? path : directory + "/" + path; };
  if (contains(command, "/")) return file_exists(anchored(command)) ? anchored(command) : "";

  std::string not_executable;
  for (const auto& folder : split(search_path.empty() ? "/usr/local/bin:/usr/bin:/bin" : search_path, ":")) {
    auto path = anchored(join({folder, command}, "/"));
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    if (::access(path.c_str(), X_OK) == 0) return path;
    if (not_executable.empty()) not_executable = path;
  }
  return not_executable;
}

}  // namespace rankwatch
