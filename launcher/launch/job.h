// What `run` asks of the coordinator.
#pragma once

#include "common/base/environment.h"
#include "common/base/rank_set.h"
#include "common/wire/messages.h"
#include "launcher/hosts/layout.h"
#include "launcher/members/bundle_upload.h"
#include "launcher/members/daemon/daemon.h"
#include "launcher/members/join/meeting.h"
#include "launcher/members/ssh/ssh_config.h"
#include "launcher/shaping/shape_spec.h"

namespace rankwatch {

// How agents come to run on other machines. In a joined run, each node's own command starts one.
enum class Via { ssh, srun, daemon, joined };
constexpr std::array<std::string_view, 4> names_of(Via /*unused*/) { return {"ssh", "srun", "daemon", "joined"}; }

struct Spare {
  Host host;
  std::optional<SshTarget> target;
  RANKWATCH_FIELDS(host)
};

struct Job {
  Manifest manifest;
  std::string run_directory;    // absolute
  std::string shown_directory;  // as the user would type it
  Environment variables;        // these replace a node's own
  Environment defaults;         // these yield to them
  int master_port = 0;          // 0: pick one
  SshOptions ssh_options;
  std::vector<std::optional<SshTarget>> targets;  // for each node; none for this machine without SSH
  Via via = Via::ssh;
  int daemon_port = kDaemonPort;
  Identity identity;
  std::vector<Follower> followers;  // the nodes after the first, in a joined run
  std::vector<Spare> spares;
  std::vector<RoleSpec> roles;
  std::vector<Block> blocks;
  Dialect dialect = Dialect::plain;
  MpiMode mpi = MpiMode::automatic;
  bool counts_processors = false;  // on a node without slots or GPUs
  bool needs_gpus = false;         // a node without slots or GPUs cannot start
  std::string master_address;      // what a given MASTER_ADDR resolves to, if that is of use to other nodes
  RankSet profiled;
  std::string notify;
  std::vector<ShapeSpec> shapes;
  Bundle bundle;
  Millis watch_for{};   // an attached job
  bool detach = false;  // the command returns once the ranks run
  bool preload = true;

  // A job that was started with --detach outlives its coordinator, and another can take it over.
  bool outlives = false;
  std::int64_t term = 0;        // of this coordinator; each later one has a larger term
  bool is_running = false;      // its agents are to be taken over, and not started
  bool is_unwanted = false;     // it is taken over only to be stopped
  std::string earlier_attempt;  // the id of one that may still run on a node
  std::set<Node> on_launcher;   // the nodes that the first coordinator reached without SSH
  Environment slurm_variables;  // with which srun finds the allocation

  // What stored_job.h keeps for another coordinator, besides the manifest and the way to the nodes.
  RANKWATCH_FIELDS(variables, defaults, master_port, spares, roles, blocks, dialect, mpi, counts_processors,
                   master_address, profiled, notify, shapes, preload, slurm_variables, needs_gpus)

  // Names the agents' sockets and folders, of which the last attempt's may linger.
  [[nodiscard]] std::string attempt_id() const {
    return manifest.attempts.empty() ? manifest.run_id
                                     : manifest.run_id + "." + std::to_string(manifest.attempts.size());
  }
};

}  // namespace rankwatch
