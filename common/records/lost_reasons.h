// Words of NodeLost::why that the agent writes and a rule reads. Stored runs hold them, so they must not change.
#pragma once

namespace rankwatch {

// The length of the silence follows.
constexpr auto kHeardNothing = "its agent heard nothing from rankwatch for ";

}  // namespace rankwatch
