#include "launcher/output/after_writing.h"

#include "tests/unit/support.h"

namespace rankwatch {
namespace {

TEST_CASE("what waits for the disk finds its bytes there, in order") {
  const Scratch folder;
  EventLoop loop;
  RunWriter writer{folder.path, {}, [](const std::string&) {}};
  AfterWriting after{loop, writer, 10min};
  std::size_t calls = 0;
  for (std::size_t count = 1; count <= 500; ++count) {
    writer.append_to("logs/rank-0.out", "x");
    after.then([&, count] {
      CHECK(++calls == count);
      CHECK(read_file(folder.path + "/logs/rank-0.out").value_or("").size() >= count);
    });
  }
  after.then([&] { loop.stop(); });
  loop.run();
  CHECK(calls == 500);
}

TEST_CASE("a disk that takes nothing is waited for only once") {
  const Scratch folder;
  EventLoop loop;
  RunWriter writer{folder.write("no-folder", ""), {}, [](const std::string&) {}};
  AfterWriting after{loop, writer, 10ms};
  writer.append_to("logs/rank-0.out", "x");
  after.then([&] { loop.stop(); });
  loop.run();
  bool has_run = false;
  after.then([&] { has_run = true; });
  CHECK(has_run);
  CHECK(writer.backlog() == 1);
}

}  // namespace
}  // namespace rankwatch
