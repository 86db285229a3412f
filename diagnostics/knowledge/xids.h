// What each Xid means, and what to do about it. The actions follow NVIDIA's catalogue.
#pragma once

#include <string>
#include <string_view>

#include "common/records/gpus.h"

namespace rankwatch {

enum class Blame { hardware, application, consequence, notice };

struct XidMeaning {
  Blame blame = Blame::notice;
  std::string_view meaning;
  std::string_view action;
};

XidMeaning meaning_of(const Xid& xid);

// "Xid 79 (the GPU has fallen off the bus)"
std::string describe(const Xid& xid);

}  // namespace rankwatch
