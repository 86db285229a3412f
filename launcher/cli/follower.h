// The command on a node of a joined run other than the first: it starts the node's agent, and shows its ranks' output.
#pragma once

#include <memory>

#include "launcher/cli/arguments.h"
#include "launcher/members/auth/secure_socket.h"
#include "launcher/members/bundle_upload.h"

namespace rankwatch {

// Returns the run's exit status. Throws Error.
int follow_leader(const std::shared_ptr<SecureSocket>& leader, const Bundle& bundle, const MeetingPlace& place,
                  const RunArguments& arguments);

}  // namespace rankwatch
