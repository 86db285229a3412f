#include "diagnostics/verdict/verdict.h"

#include "diagnostics/model/stacks/frames.h"

namespace rankwatch {

void Verdict::set_stack(Frames frames, std::string owner) {
  stack = std::move(frames);
  stack_owner = std::move(owner);
  if (const auto own = own_frames(stack); !own.empty()) location = own.front();
}

}  // namespace rankwatch
