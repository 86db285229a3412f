// Finding a job's steps in its calls and in its loop's counter.
#include <doctest/doctest.h>

#include <functional>

#include "agent/steps/call_rhythm.h"
#include "agent/steps/loop_pace.h"

namespace rankwatch {
namespace {

using Sizes = std::vector<unsigned>;

// The seconds of a step in the second minute of a job that makes two steps a second. 0 if it finds no steps.
double step_found_in(const std::function<Sizes(unsigned)>& calls_of_step) {
  CallRhythm rhythm;
  for (unsigned step = 0; step < 240; ++step) {
    std::vector<CallRhythm::Call> calls;
    for (const unsigned size : calls_of_step(step))
      calls.push_back({step * 500ms + std::ssize(calls) * 5ms, size % 2, size});
    rhythm.add(calls, 0);
    if (step == 120) rhythm.take(1min);
  }
  const auto steps = rhythm.take(2min);
  return steps ? seconds_of(steps->length) / static_cast<double>(steps->count) : 0;
}

TEST_CASE("a step is the shortest run of calls that repeats") {
  const auto half_second = doctest::Approx(0.5).epsilon(0.02);
  CHECK(step_found_in([](unsigned) { return Sizes{1000}; }) == half_second);
  CHECK(step_found_in([](unsigned) { return Sizes{1000, 2000, 500}; }) == half_second);
  SUBCASE("with equal layers") {
    CHECK(step_found_in([](unsigned) {
            Sizes layers(24, 4096);
            layers.push_back(1001);
            return layers;
          }) == half_second);
  }
  SUBCASE("with a loss that is logged now and then") {
    CHECK(step_found_in([](unsigned step) { return step % 7 == 0 ? Sizes{1000, 1} : Sizes{1000}; }) == half_second);
  }
  SUBCASE("with sizes that never repeat") {
    CHECK(step_found_in([](unsigned step) { return Sizes{1000 + 2 * step, 3001 + 2 * step}; }) == half_second);
  }
  CHECK(step_found_in([](unsigned step) { return step == 0 ? Sizes{1000} : Sizes{}; }) == 0);
}

TEST_CASE("a loop's counter gives steps, and an inner loop's does not") {
  const auto counter_of = [](int modulus) {
    LoopCounter counter{"step in train"};
    for (int step = 0; step < 20; ++step) counter.readings.push_back({step * 100ms, step % modulus});
    return counter;
  };
  const auto steps = LoopPace{}.add(counter_of(100), 2s).value_or(Steps{});
  CHECK(steps.count == 18);
  CHECK(steps.length == 1800ms);
  CHECK(!LoopPace{}.add(counter_of(4), 2s));
}

}  // namespace
}  // namespace rankwatch
