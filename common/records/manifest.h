// What a run was asked to do: its manifest.json.
#pragma once

#include <array>
#include <optional>

#include "common/base/duration.h"
#include "common/base/environment.h"
#include "common/base/fields.h"
#include "common/base/ids.h"
#include "common/base/text.h"

namespace rankwatch {

// Raised only for a change that older readers would misread. New members and record types need no new version.
constexpr int kFormatVersion = 1;

enum class OnHang { report, kill, restart };
constexpr std::array<std::string_view, 3> names_of(OnHang /*unused*/) { return {"report", "kill", "restart"}; }

struct Policy {
  Millis hang_timeout = 2min;
  Millis busy_timeout = 30min;
  Millis node_timeout = 5min;
  Millis grace = 30s;
  OnHang on_hang = OnHang::report;
  int max_restarts = 0;
  std::int64_t max_bytes = std::int64_t{20} << 30;  // of the run directory
  bool keeps_running = false;                       // losing the coordinator never ends the ranks
  Strings expected_waits;  // globs for the functions in which a rank may be awaited for any time
  bool hides_variables = false;
  RANKWATCH_FIELDS(hang_timeout, busy_timeout, node_timeout, grace, on_hang, max_restarts, max_bytes, keeps_running,
                   expected_waits, hides_variables)
};

struct Host {
  std::string host;  // [user@]name
  std::optional<int> slots;
  RANKWATCH_FIELDS(host, slots)

  [[nodiscard]] std::string name() const { return host.substr(host.rfind('@') + 1); }
  [[nodiscard]] std::string user() const { return contains(host, "@") ? host.substr(0, host.rfind('@')) : ""; }
  bool operator==(const Host&) const = default;
};

// One of a job's several programs.
struct Role {
  std::string name;
  Strings command;
  bool serves = false;  // the job is done without it
  RANKWATCH_FIELDS(name, command, serves)
};

// An attempt that failed, and was followed by another.
struct PastAttempt {
  std::string cause;
  std::string summary;
  std::vector<Rank> ranks;
  Strings hosts;
  std::string error;  // an exception's type and line
  Millis length{};
  Millis lost{};                   // in which the job did not move: at its end, and at its start if it was a restart
  std::optional<Millis> starting;  // until its first step, where steps were seen
  std::optional<Millis> training;
  RANKWATCH_FIELDS(cause, summary, ranks, hosts, error, length, lost, starting, training)
};

struct Manifest {
  int format_version = kFormatVersion;
  std::string run_id;
  std::string started_at;  // UTC, ISO 8601
  std::string launcher_host;
  Strings command;
  std::string directory;
  Strings forwarded;
  Environment variables;  // those of them that do not look like secrets
  std::vector<Host> nodes;
  Policy policy;
  std::string attached_to;            // the pattern of `attach`; empty for a job of our own
  std::vector<Role> roles;            // empty if all ranks run `command`
  std::vector<PastAttempt> attempts;  // the earlier ones
  bool is_guest = false;              // `watch` made it: each node is one copy of that command
  RANKWATCH_FIELDS(format_version, run_id, started_at, launcher_host, command, directory, forwarded, variables, nodes,
                   policy, attached_to, roles, attempts, is_guest)

  [[nodiscard]] bool is_attached() const { return !attached_to.empty(); }
};

}  // namespace rankwatch
