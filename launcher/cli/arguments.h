// The command line. docs/reference.md describes it.
#pragma once

#include <variant>

#include "common/base/rank_set.h"
#include "launcher/cli/rank_logs.h"
#include "launcher/coordinator/policy_change.h"
#include "launcher/dialects/front_ends.h"
#include "launcher/launch/job.h"
#include "launcher/members/ssh/ssh_config.h"
#include "launcher/shaping/shape_spec.h"

namespace rankwatch {

enum class Format { text, json, prometheus, markdown, html, perfetto };
constexpr std::array<std::string_view, 6> names_of(Format /*unused*/) {
  return {"text", "json", "prometheus", "md", "html", "perfetto"};
}

enum class Verb {
  run,
  attach,
  check,
  selftest,
  daemon,
  keygen,
  install,
  shape_apply,
  shape_show,
  shape_clear,
  shape_sweep
};

// An option's value that a file or a variable has given.
struct AppliedDefault {
  std::string option;
  std::string value;  // as it may be shown
  std::string origin;
};

// For the commands that start agents.
struct RunArguments {
  Verb verb = Verb::run;
  std::string match;  // set for `attach` alone
  Millis watch_for{};
  Strings command;
  Strings host_lists;
  std::optional<std::string> host_file;
  std::optional<int> ranks_per_node;
  Strings variables;
  std::string out;
  std::string directory;
  Policy policy;
  int master_port = 0;
  SshOptions ssh;
  std::vector<ShapeSpec> shapes;
  std::vector<std::uint64_t> rates;  // of a sweep
  std::vector<AppliedDefault> defaults;
  Strings given_by_launcher;  // our options, without dashes, that another launcher's flags have set
  Dialect dialect = Dialect::plain;
  Layout layout;  // empty: the command on each of the hosts
  std::optional<std::string> job_file;
  std::optional<MeetingPlace> meeting;
  int node_count = 0;  // 0: all the hosts
  bool counts_processors = false;
  bool needs_gpus = false;
  bool has_slurm_hosts = false;  // in the layout
  bool ignores_slurm = false;
  std::optional<MpiMode> mpi;
  std::optional<Via> via;
  int daemon_port = kDaemonPort;
  std::string listen_address;
  std::string spares;
  OutputRules output_rules;
  RankSet profiled;
  std::string notify;
  std::string python = "python3";  // of `selftest`
  Strings notes;                   // on flags of another launcher that have no effect
  bool check = false;
  bool detach = false;
  bool dry_run = false;
  bool no_preload = false;
  Format format = Format::text;
};

// For the commands that work on an existing run.
struct LookArguments {
  enum class Command { status, stacks, logs, stop, resume, set, profile, runs, nodes, report, explain, compare };

  Command command = Command::status;
  std::string run;  // empty: the latest
  RankSet ranks;
  Strings paths;  // of logs, or of the two to compare
  std::string bundle;
  PolicyChange change;
  bool only_python = false;
  bool only_main_threads = false;
  bool with_idle_threads = false;
  bool redact = false;
  bool follow = false;
  bool watch = false;
  bool now = false;
  bool detach = false;
  Format format = Format::text;
};

// Help, the version or a usage error has been printed.
struct Answered {
  int exit_status = 0;
};

using Arguments = std::variant<RunArguments, LookArguments, Replacement, Answered>;

// This program, its variables and its options, for `replacement_for`.
Invocation own_invocation();

// For the words that have no replacement from the start.
Arguments parse_arguments(const Strings& words);

}  // namespace rankwatch
