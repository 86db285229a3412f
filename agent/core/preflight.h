// Checks that a command can start on this node, before any node starts it.
#pragma once

#include <optional>

#include "common/base/environment.h"
#include "common/records/records.h"

namespace rankwatch {

// May wait forever on a dead file system. The failure's texts do not name the node.
std::optional<StartFailed> check_command(const Strings& command, const std::string& directory,
                                         const Environment& environment);

// The program and arguments to execute. A script without a #! line goes to sh, as it would in a shell.
Strings resolve_command(Strings command, const std::string& directory, const Environment& environment);

}  // namespace rankwatch
