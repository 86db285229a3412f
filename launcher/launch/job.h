// What `run` asks of the coordinator.
#pragma once

#include "common/base/environment.h"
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
  std::string master_address;      // what a given MASTER_ADDR resolves to, if that is of use to other nodes
  RankSet profiled;
  std::string notify;
  std::vector<ShapeSpec> shapes;
  Bundle bundle;
  Millis watch_for{};  // an attached job
  bool detach = false;
  bool preload = true;

  // Names the agents' sockets and folders, of which the last attempt's may linger.
  [[nodiscard]] std::string attempt_id() const {
    return manifest.attempts.empty() ? manifest.run_id
                                     : manifest.run_id + "." + std::to_string(manifest.attempts.size());
  }
};

}  // namespace rankwatch
