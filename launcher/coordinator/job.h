// What `run` asks of the coordinator.
#pragma once

#include "common/base/environment.h"
#include "launcher/shaping/shape_spec.h"
#include "launcher/starters/bundle_upload.h"
#include "launcher/starters/ssh_config.h"

namespace rankwatch {

struct Job {
  Manifest manifest;
  std::string run_directory;    // absolute
  std::string shown_directory;  // as the user would type it
  Environment variables;        // these replace a node's own
  Environment defaults;         // these yield to them
  int master_port = 0;          // 0: pick one
  SshOptions ssh_options;
  std::vector<std::optional<SshTarget>> targets;  // for each node; none for this machine without SSH
  std::vector<ShapeSpec> shapes;
  Bundle bundle;
  Millis watch_for{};  // an attached job
  bool detach = false;
  bool preload = true;
};

}  // namespace rankwatch
