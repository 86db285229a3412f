// What the unit tests share.
#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <ostream>

#include "common/base/environment.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/random.h"

namespace rankwatch {

inline std::string source_path(const std::string& path) { return SOURCE_DIRECTORY "/" + path; }

// Files that are not ours to ship. Tests that need them are skipped without them.
inline std::string shared_path(const std::string& path) {
  const auto folder = own_variable("RANKWATCH_SHARED");
  return (folder.empty() ? source_path("../shared") : folder) + "/" + path;
}

// The message of the Error that `action` throws, or "no error".
template <typename Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

class Scratch {
 public:
  Scratch() { std::filesystem::create_directories(path + "/.ssh"); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string write(const std::string& name, std::string_view content) const {
    replace_file(path + "/" + name, content);
    return path + "/" + name;
  }

  const std::string path = std::filesystem::temp_directory_path() / ("rankwatch-unit-" + random_hex(8));
};

}  // namespace rankwatch
