// The user's runs, and the hosts that their verdicts have blamed. It is all read from the run directories that still
// exist.
#pragma once

#include "common/records/manifest.h"
#include "launcher/cli/arguments.h"

namespace rankwatch {

std::string list_runs(Format format);
std::string list_blamed_hosts(Format format);

// One for each of these hosts that has lately been blamed twice for its hardware.
Strings warnings_about(const std::vector<Host>& hosts);

}  // namespace rankwatch
