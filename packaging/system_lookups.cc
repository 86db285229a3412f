// Host names and accounts for the static program. cmake/program.cmake has the linker send glibc's calls here.
//
// A static glibc reads /etc/hosts and /etc/passwd and asks DNS by itself. Any other source, such as SSSD or LDAP, is a
// module of the host's own glibc, and loading one would crash the program. So the host's getent(1) is asked for those.
#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <pwd.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>

#include "common/base/environment.h"
#include "common/base/error.h"
#include "common/base/files.h"

extern "C" {
int __real_getaddrinfo(const char* name, const char* service, const addrinfo* hints, addrinfo** result);
passwd* __real_getpwuid(uid_t uid);
}

namespace rankwatch {
namespace {

constexpr Millis kLookupTimeout = 30s;

// As nsswitch.conf(5) lists them, with their actions.
Strings sources_of(std::string_view database) {
  for (const auto& line : split(read_file("/etc/nsswitch.conf", 1 << 20).value_or(""), "\n")) {
    const auto words = split(line.substr(0, line.find('#')), ": \t\r");
    if (!words.empty() && words.front() == database) return {words.begin() + 1, words.end()};
  }
  return {};
}

bool are_built_in(const Strings& sources) {
  return std::all_of(sources.begin(), sources.end(), [](const auto& source) {
    return is_one_of(source, {"files", "dns"});
  });
}

// Empty if there is no such entry, or no getent. Threads call this, so it does not use `spawn`, which forks.
std::string ask_getent(const char* database, const std::string& key) {
  const auto program = find_program("getent", "/usr/bin:/bin:" + own_variable("PATH"));
  std::array<int, 2> ends{};
  if (!program.starts_with('/') || key.starts_with('-') || ::pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  Pipe pipe{UniqueFd{ends[0]}, UniqueFd{ends[1]}};
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, pipe.write_end.get(), STDOUT_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  const std::array<const char*, 4> words{"getent", database, key.c_str(), nullptr};
  pid_t pid = 0;
  const int error = ::posix_spawn(&pid, program.c_str(), &actions, nullptr, const_cast<char**>(words.data()), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return {};
  pipe.write_end.reset();
  std::string answer;
  for (const auto deadline = monotonic_now() + kLookupTimeout; monotonic_now() < deadline;) {
    if (!await_readable(pipe.read_end.get(), 1s)) continue;
    const auto bytes = read_some(pipe.read_end.get());
    answer += bytes.value_or("");
    if (!bytes || !bytes->empty()) continue;
    ::waitpid(pid, nullptr, 0);  // an event loop may have reaped it, so only its output counts
    return answer;
  }
  if (::waitpid(pid, nullptr, WNOHANG) == 0) ::kill(pid, SIGKILL);
  return {};
}

// Lines are like "10.0.0.1  STREAM n1". Null if no address fits the hints.
addrinfo* addresses_in(const std::string& answer, const char* service, const addrinfo& numeric) {
  addrinfo* first = nullptr;
  addrinfo** end = &first;
  for (const auto& line : split(answer, "\n")) {
    const auto words = split(line, " \t");
    if (words.size() < 2 || words[1] != "STREAM") continue;
    // glibc's freeaddrinfo frees each entry by itself, so lists can be joined.
    if (__real_getaddrinfo(words[0].c_str(), service, &numeric, end) != 0) continue;
    while (*end != nullptr) end = &(*end)->ai_next;
  }
  return first;
}

passwd* account_in(std::string line) {
  thread_local passwd entry;
  thread_local std::array<char, 16384> strings;
  std::FILE* stream = line.empty() ? nullptr : ::fmemopen(line.data(), line.size(), "r");
  if (stream == nullptr) return nullptr;
  passwd* found = nullptr;
  ::fgetpwent_r(stream, &entry, strings.data(), strings.size(), &found);
  std::fclose(stream);
  return found;
}

}  // namespace
}  // namespace rankwatch

extern "C" {

int __wrap_getaddrinfo(const char* name, const char* service, const addrinfo* hints, addrinfo** result) {
  using namespace rankwatch;
  addrinfo numeric = hints != nullptr ? *hints : addrinfo{};
  const bool wants_no_lookup = name == nullptr || (numeric.ai_flags & AI_NUMERICHOST) != 0;
  numeric.ai_flags |= AI_NUMERICHOST;
  const int code = __real_getaddrinfo(name, service, &numeric, result);
  if (code != EAI_NONAME || wants_no_lookup) return code;
  if (!are_built_in(sources_of("hosts"))) {
    *result = addresses_in(ask_getent("ahosts", name), service, numeric);
    if (*result != nullptr) return 0;
  }
  return __real_getaddrinfo(name, service, hints, result);
}

passwd* __wrap_getpwuid(uid_t uid) {
  using namespace rankwatch;
  const auto sources = sources_of("passwd");
  passwd* local = __real_getpwuid(uid);
  if (are_built_in(sources) || (local != nullptr && sources.front() == "files")) return local;
  passwd* known = account_in(ask_getent("passwd", std::to_string(uid)));
  return known != nullptr ? known : local;
}

// glibc loads modules for names and character sets through the first, and OpenSSL its providers through the second.
void* __wrap___libc_dlopen_mode(const char* /*name*/, int /*mode*/) { return nullptr; }
void* __wrap_dlopen(const char* /*name*/, int /*mode*/) { return nullptr; }
}
