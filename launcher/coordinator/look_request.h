// The requests on the control socket that only look at the run: those of `status`, `stacks`, `logs` and `report`.
#pragma once

#include "launcher/coordinator/control.h"
#include "launcher/output/after_writing.h"
#include "launcher/watch/snapshots.h"

namespace rankwatch {

struct LookSources {
  Journal& journal;
  AfterWriting& after_writing;
  Snapshots& snapshots;
};

void answer_look_request(const LookSources& sources, const std::string& request, const ControlServer::Answer& answer);

}  // namespace rankwatch
