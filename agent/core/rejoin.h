// A second SSH session to a node, opened when the first has closed and the node is silent.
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

}  // namespace rankwatch
