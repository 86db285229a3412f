#include "agent/probes/proc/inventory.h"
#include "diagnostics/reports/stack_tree.h"
#include "launcher/cli/tagged_lines.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

std::string tagged(const Strings& pieces, Millis between = 0s) {
  TaggedLines lines;
  std::string text;
  Millis now{};
  for (const auto& piece : pieces) lines.add(text, 3, "n2", piece, now += between);
  return text;
}

TEST_CASE("output comes out in whole lines") {
  CHECK(tagged({"a", "b\n\nc"}) == "[n2:3] ab\n[n2:3] \n");
  CHECK(tagged({"last", ""}) == "[n2:3] last\n");
  CHECK(tagged({"a\r", "\nb\r\n"}) == "[n2:3] a\n[n2:3] b\n");
}

TEST_CASE("a progress bar is shown now and then, and at its end") {
  CHECK(tagged({"\r1%", "\r2%", "\r3%", "\r4%\n"}) == "[n2:3] 1%\n[n2:3] 4%\n");
  CHECK(tagged({"\r1%", "\r2%", "\n"}, 2s) == "[n2:3] 1%\n[n2:3] 2%\n");
  CHECK(tagged({"\r1%\x1b[A"}) == "[n2:3] 1%\n");
}

TEST_CASE("stacks merge by their common outer frames") {
  StackTree tree;
  for (const Rank rank : {0, 1, 3}) tree.add(rank, {"main", "step", "reduce"});
  tree.add(2, {"main", "load"});
  CHECK(tree.compact_lines() == Strings{"[0-3] main", "├─ [0-1,3] step > reduce", "└─ [2] load"});
}

TEST_CASE("durations read as users write them") {
  CHECK(parse_duration("90") == 90s);
  CHECK(parse_duration("1h30m") == 90min);
  CHECK(parse_duration("0.5s") == 500ms);
  for (const auto* bad : {"", "-1", "5 parsecs", "nan", "1e99"})
    CHECK(error_of([&] { parse_duration(bad); }) != "no error");
}

TEST_CASE("secrets are told from settings") {
  CHECK(looks_secret("NCCL_AUTH", "x"));
  CHECK(looks_secret("NCCL_STORE", "redis://me:pw@host"));
  CHECK(looks_secret("NCCL_ID", "9f8e7d6c5b4a39281706f5e4"));
  CHECK_FALSE(looks_secret("NCCL_IB_HCA", "mlx5_0,mlx5_1,mlx5_2,mlx5_3,mlx5_4"));
  CHECK_FALSE(looks_secret("NCCL_IB_PKEY", "1"));
}

}  // namespace
}  // namespace rankwatch
