#include "common/base/ids.h"

#include <doctest/doctest.h>

#include "common/base/json_fields.h"
#include "common/base/packing.h"
#include "common/base/strf.h"
#include "common/records/records.h"

namespace rankwatch {
namespace {

template <typename A, typename B>
concept Mixes = std::is_convertible_v<A, B> || requires(A a, B b) {
  a == b;
} || requires(A a, B b) {
  a < b;
};

TEST_CASE("ranks, nodes and pids do not mix, and are stored and printed as plain numbers") {
  static_assert(Mixes<Rank, Rank> && Mixes<Rank, int>);
  static_assert(!Mixes<Rank, Node> && !Mixes<Node, Pid> && !Mixes<Pid, Rank>);
  const RankStarted started{.rank = 3, .pid = 4711};
  CHECK(json::stored(started) == R"({"rank":3,"pid":4711})");
  CHECK(unpacked<RankStarted>(packed(started)).pid == 4711);
  CHECK(strf("{}", started.rank) == "3");
}

}  // namespace
}  // namespace rankwatch
