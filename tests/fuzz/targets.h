// Every parser of ours, as a function of any bytes. libFuzzer and the seeded unit test both run these.
#pragma once

#include <span>

#include "common/base/text.h"

namespace rankwatch {

struct FuzzTarget {
  std::string_view name;
  // Throws Error to refuse the input. Anything else that it throws is a fault.
  void (*run)(std::string_view input);
  // Inputs to start from, of which the first is sound.
  Strings (*seeds)();
};

std::span<const FuzzTarget> fuzz_targets();

}  // namespace rankwatch
