// Stands in for a libtorch_cpu.so whose flight recorder throws, and says when it has been unwound.
#include <cstdio>
#include <stdexcept>
#include <string>

namespace c10d {

std::string dump_fr_trace_json(bool /*with_collectives*/, bool /*only_active*/) {
  struct Guard {
    ~Guard() { std::fputs("unwound\n", stderr); }
  } const guard;
  throw std::runtime_error{"no recorder"};
}

}  // namespace c10d
