// The resident daemon: what sshd does for a launcher, on a cluster without SSH between its nodes.
#pragma once

#include <string>

#include "launcher/members/auth/secure_socket.h"

namespace rankwatch {

constexpr int kDaemonPort = 7717;

// On all addresses, unless one is given. Returns after SIGTERM or SIGINT. Throws Error.
void run_daemon(const std::string& address, int port, const std::string& bundle);

// The launcher's side: joins the descriptors to a shell on that host until either end closes. Throws Error.
void call_daemon(const std::string& host, int port, const Identity& identity, UniqueFd stream, UniqueFd errors);

}  // namespace rankwatch
