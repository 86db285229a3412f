// What the error messages of libraries and the system mean.
#pragma once

#include "diagnostics/verdict.h"

namespace rankwatch {

enum class Part {
  cause,
  peer_gone,  // another rank died first
  timed_out,  // it gave up waiting for another rank
};

struct Meaning {
  Cause cause = Cause::unknown;
  Part part = Part::cause;
  std::string_view advice;
};

// Nothing for a message that is not known.
std::optional<Meaning> meaning_of(std::string_view message);

}  // namespace rankwatch
