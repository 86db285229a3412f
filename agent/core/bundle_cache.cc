#include "agent/core/bundle_cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "common/base/files.h"
#include "common/base/strf.h"
#include "common/wire/bundle.h"

namespace rankwatch {
namespace {

// A keeper of the first release touches its bundle only at the start of a job.
constexpr Millis kUnusedAfter = 90 * 24h;

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

// A bundle may also be the installed one.
bool is_cached(const std::string& bundle) { return base_name(folder_of(bundle)) == strf("rankwatch-{}", ::geteuid()); }

}  // namespace

void touch_bundle(const std::string& bundle) {
  for (const auto& name : is_cached(bundle) ? list_directory(bundle) : Strings{})
    ::utimensat(AT_FDCWD, strf("{}/{}", bundle, name).c_str(), nullptr, 0);
}

void remove_unused_bundles(const std::string& bundle) {
  for (const auto& name : is_cached(bundle) ? list_directory(folder_of(bundle)) : Strings{}) {
    const auto other = strf("{}/{}", folder_of(bundle), name);
    std::error_code error;
    const auto used_at = std::filesystem::last_write_time(strf("{}/{}", other, kAgentFile), error);
    if (!error && other != bundle && std::chrono::file_clock::now() - used_at > kUnusedAfter)
      std::filesystem::remove_all(other, error);
  }
}

}  // namespace rankwatch
