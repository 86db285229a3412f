// A later session to a node: after the first has closed and the node is silent, or from a new coordinator.
#pragma once

#include "common/wire/messages.h"

namespace rankwatch {

// The Unix socket at which a running agent takes a new channel.
std::string rejoin_socket_of(const Bootstrap& bootstrap);

// Joins standard input and output to the agent's rejoin socket. If the agent is gone, this ends what is left of the
// job on this node and reports the node lost.
int rejoin(const Bootstrap& bootstrap);

// For a run whose coordinator has died: ends its processes and its agent, and undoes its limits.
int clear_up(const Bootstrap& bootstrap);
// The same for `earlier_run_id`, before a new attempt starts on this node.
void end_earlier_attempt(Bootstrap bootstrap);

}  // namespace rankwatch
