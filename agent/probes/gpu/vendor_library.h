// Someone else's C library, loaded where the node has it. Its functions return 0 for success.
#pragma once

#include <dlfcn.h>

#include <string>

namespace rankwatch {

class VendorLibrary {
 public:
  static constexpr int kNoSuchFunction = -1;

  explicit VendorLibrary(const char* name, int flags = 0)
      : handle_{::dlopen(name, RTLD_NOW | flags)}, problem_{handle_ != nullptr ? "" : ::dlerror()} {}

  explicit operator bool() const { return handle_ != nullptr; }
  // Why it could not be loaded.
  [[nodiscard]] const std::string& problem() const { return problem_; }

  // The arguments must have exactly the function's types.
  template <typename... Arguments>
  int call(const char* name, Arguments... arguments) const {
    auto* function = find(name);
    return function != nullptr ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : kNoSuchFunction;
  }

  // For the function that puts a result into words.
  [[nodiscard]] std::string describe(const char* name, int result) const {
    auto* function = find(name);
    const auto* text =
        function != nullptr && result > 0 ? reinterpret_cast<const char* (*)(int)>(function)(result) : nullptr;
    return text != nullptr ? text : "error " + std::to_string(result);
  }

 private:
  [[nodiscard]] void* find(const char* name) const { return handle_ != nullptr ? ::dlsym(handle_, name) : nullptr; }

  void* handle_;
  std::string problem_;
};

}  // namespace rankwatch
