// A rank called MPI_Abort. MPI does that too for an error in a call, which may be about a peer.
#include "diagnostics/rules/exit/grouping.h"
#include "diagnostics/rules/rules.h"

namespace rankwatch {

Findings rules::mpi_abort(const Situation& situation) {
  return findings_of_exits(situation, Exit::How::mpi_abort, [](const Exit& exit) {
    return Finding{.cause = Cause::crash,
                   .confidence = exit.error == nullptr ? Confidence::certain : Confidence::likely,
                   .weight = kWeightOfMention,
                   .line = exit.error != nullptr ? quote(*exit.error) : QuotedLine{}};
  });
}

}  // namespace rankwatch
