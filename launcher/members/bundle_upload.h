// The agent's bundle on this machine, and the shell script that puts it on a node and runs it.
//
// The script goes to `sh` on standard input. A shell may read ahead, so nothing follows it until it asks, with a notice
// on standard output.
#pragma once

#include "common/base/text.h"
#include "launcher/members/carried_agent.h"

namespace rankwatch {

constexpr std::string_view kSendNotice = "send ";       // with its machine: it wants the bundle's content
constexpr std::string_view kRunningNotice = "running";  // the keeper has taken its place, and wants the Bootstrap line
constexpr std::string_view kShellNotice = "shell ";     // with the value of $shell
constexpr std::string_view kFailedNotice = "failed ";   // with the reason

class Bundle {
 public:
  // The one that this program carries. Throws Error if it is missing.
  static Bundle installed();
  // It differs between builds. Empty if the bundle is missing.
  static std::string installed_id();

  // On this machine. It is unpacked if need be. Throws Error.
  [[nodiscard]] std::string directory() const { return local_agent_folder(); }
  [[nodiscard]] std::string id() const { return agents_.empty() ? "" : std::string{agents_.front().id}; }
  // Under srun all nodes read the same input. Each says its name, then "send" or "have" with its machine, and reads a
  // line that says whether the content follows.
  [[nodiscard]] std::string script(bool for_srun = false) const;
  // A program that unpacks the bundle's files from behind itself. Throws Error for a machine that the script refuses.
  [[nodiscard]] std::string_view content(std::string_view machine) const;

 private:
  std::vector<CarriedAgent> agents_;  // the first is for this machine
};

}  // namespace rankwatch
