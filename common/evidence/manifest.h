// What a run was asked to do: its manifest.json.
#pragma once

#include <array>
#include <optional>

#include "common/base/duration.h"
#include "common/base/fields.h"
#include "common/base/text.h"

namespace rankwatch {

// Raised only for a change that older readers would misread. New members and record types need no new version.
constexpr int kFormatVersion = 1;

enum class OnHang { report, kill };
constexpr std::array<std::string_view, 2> names_of(OnHang /*unused*/) { return {"report", "kill"}; }

struct Policy {
  Millis hang_timeout = 2min;
  Millis busy_timeout = 30min;
  Millis node_timeout = 5min;
  Millis grace = 30s;
  OnHang on_hang = OnHang::report;
  RANKWATCH_FIELDS(hang_timeout, busy_timeout, node_timeout, grace, on_hang)
};

struct Host {
  std::string host;  // [user@]name
  std::optional<int> slots;
  RANKWATCH_FIELDS(host, slots)

  [[nodiscard]] std::string name() const { return host.substr(host.rfind('@') + 1); }
  [[nodiscard]] std::string user() const { return contains(host, "@") ? host.substr(0, host.rfind('@')) : ""; }
  bool operator==(const Host&) const = default;
};

// A node is an index into Manifest::nodes.
using Node = int;

struct Manifest {
  int format_version = kFormatVersion;
  std::string run_id;
  std::string started_at;  // UTC, ISO 8601
  std::string launcher_host;
  Strings command;
  std::string directory;
  Strings forwarded;  // names only: values may be secrets
  std::vector<Host> nodes;
  Policy policy;
  std::string attached_to;  // the pattern of `attach`; empty for a job of our own
  RANKWATCH_FIELDS(format_version, run_id, started_at, launcher_host, command, directory, forwarded, nodes, policy,
                   attached_to)

  [[nodiscard]] bool is_attached() const { return !attached_to.empty(); }
};

}  // namespace rankwatch
