// The agent's bundle on this machine, and the shell script that puts it on a node and runs it.
//
// The script goes to `sh` on standard input. A shell may read ahead, so nothing follows it until it asks, with a notice
// on standard output.
#pragma once

#include <cstdint>

#include "common/base/text.h"

namespace rankwatch {

constexpr std::string_view kSendNotice = "send";        // it wants the bundle's content
constexpr std::string_view kRunningNotice = "running";  // the keeper has taken its place, and wants the Bootstrap line
constexpr std::string_view kShellNotice = "shell ";     // with the value of $shell
constexpr std::string_view kFailedNotice = "failed ";   // with the reason

class Bundle {
 public:
  // The one installed with this program. Throws Error if it is missing.
  static Bundle installed();
  // It differs between builds. Empty if the bundle is missing.
  static std::string installed_id();

  [[nodiscard]] const std::string& directory() const { return directory_; }
  [[nodiscard]] const std::string& id() const { return id_; }
  // Under srun all nodes read the same input. Each says its name, then "send" or "have", and reads a line that says
  // whether the content follows.
  [[nodiscard]] std::string script(bool for_srun = false) const;
  // A program that unpacks the bundle's files from behind itself. Throws Error.
  const std::string& content();

 private:
  std::string directory_;
  std::string id_;
  Strings files_;
  std::uint64_t size_ = 0;
  std::string content_;
};

}  // namespace rankwatch
