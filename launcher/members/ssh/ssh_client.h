// A remote command over libssh2. Everything here blocks, so each connection has a thread.
#pragma once

#include <optional>

#include "common/base/error.h"
#include "launcher/members/ssh/ssh_config.h"

namespace rankwatch {

struct SshFailure {
  Error error;
  bool try_system_ssh = false;  // OpenSSH knows more kinds of key and more algorithms
};

// Whether there is a key that this libssh2 might log in with.
bool has_usable_key(const SshTarget& target);

// Runs `command`, and copies between it and the descriptors until either side closes: `stream` is its standard input
// and output. Returns a failure only if the command was never started.
std::optional<SshFailure> run_over_ssh(const SshTarget& target, const std::string& command, int stream, int errors);

Error login_error(const SshTarget& target);

}  // namespace rankwatch
