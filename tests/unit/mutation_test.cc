#include <random>

#include "common/records/flight_recorder.h"
#include "tests/fuzz/targets.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

std::string mutated(std::string input, std::mt19937& random) {
  static const Strings kNumbers{"0", "-1", "7", "999999", "2147483647", "99999999999999999999"};
  for (auto left = 1 + random() % 4; left > 0 && !input.empty(); --left) {
    const auto at = random() % input.size();
    const auto length = 1 + random() % 64;
    const auto kind = random() % 8;
    if (kind == 0) input[at] = static_cast<char>(random());
    if (kind == 1) input.erase(at, length);
    if (kind == 2) input.insert(random() % input.size(), input.substr(at, length));
    if (kind == 3) input.resize(at);
    if (const auto digit = kind > 3 ? input.find_first_of("0123456789", at) : std::string::npos;
        digit != std::string::npos)
      input.replace(digit, input.find_first_not_of("0123456789", digit) - digit, kNumbers[random() % kNumbers.size()]);
  }
  return input;
}

TEST_CASE("a dump with endless nesting, endless siblings and a vast number is still read") {
  std::string siblings;
  for (int count = 0; count < 100000; ++count) siblings += "{},";
  const auto nested = std::string(100000, '[') + std::string(100000, ']');
  const std::string entry = R"("profiling_name": "a:b", "process_group": ["0"], "collective_seq_id": 1e30)";
  CHECK(read_flight_recorder("{\"entries\": [{" + entry + ", \"input_sizes\": " + nested + "}], \"more\": [" +
                             siblings + "{}]}")
            .size() == 1);
}

TEST_CASE("every parser takes or refuses what is made of sound input by damage") {
  for (const auto& target : fuzz_targets()) {
    INFO(target.name);
    const auto seeds = target.seeds();
    CHECK(error_of([&] { target.run(seeds.front()); }) == "no error");
    std::mt19937 random{1};  // NOLINT(cert-msc51-cpp): the same inputs every time
    for (int round = 0; round < MUTATIONS; ++round) {
      INFO(round);
      const auto input = mutated(seeds[round % seeds.size()], random);
      CHECK_NOTHROW(error_of([&] { target.run(input); }));
    }
  }
}

}  // namespace
}  // namespace rankwatch
