// What each Xid means, and what to do about it. The rows are in xids.txt.
#pragma once

#include "common/records/gpus.h"

namespace rankwatch {

enum class Blame { hardware, application, consequence, notice };

struct XidMeaning {
  Blame blame = Blame::notice;
  std::string meaning;
  std::string action;
};

const XidMeaning& meaning_of(const Xid& xid);
// "Xid 79 (the GPU has fallen off the bus)"
std::string describe(const Xid& xid);

}  // namespace rankwatch
