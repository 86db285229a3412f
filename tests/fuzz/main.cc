// libFuzzer's entry. FUZZ_TARGET names the target, whose seeds go into the folder that is the last argument.
#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "common/base/environment.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"
#include "tests/fuzz/targets.h"

namespace {
const rankwatch::FuzzTarget* chosen = nullptr;
}  // namespace

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  using namespace rankwatch;
  for (const auto& target : fuzz_targets()) {
    if (target.name == own_variable("FUZZ_TARGET")) chosen = &target;
  }
  if (chosen == nullptr) {
    for (const auto& target : fuzz_targets()) std::puts(std::string{target.name}.c_str());
    std::exit(own_variable("FUZZ_TARGET").empty() ? 0 : 2);
  }
  if (const std::string corpus = (*argv)[*argc - 1]; std::filesystem::is_directory(corpus)) {
    int number = 0;
    for (const auto& seed : chosen->seeds()) replace_file(strf("{}/seed-{}", corpus, ++number), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    chosen->run({data, size});
  } catch (const rankwatch::Error&) {
    return 0;
  }
  return 0;
}
