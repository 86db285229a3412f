#include <algorithm>
#include <csignal>

#include "common/base/strf.h"
#include "tests/unit/scene.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

int status_of(const Scene& scene) {
  auto model = scene.model;
  model.add({.event = Stopping{.cause = StopCause::failure}});
  return exit_status_of(model, diagnose(model));
}

TEST_CASE("the first rank to die is not blamed if it only lost a peer") {
  Scene scene;
  scene.end(0, {.code = 1}, lost_peer());
  SUBCASE("to an exception") {
    scene.end(2, {.code = 3}, raised("parse", "ValueError: bad"));
    CHECK(scene.outcome() == "exception 2 parse");
    CHECK(scene.verdict().log_line == "ValueError: bad");
    CHECK(scene.verdict().evidence.back() == "the errors of rank 0 only follow from this");
    CHECK(status_of(scene) == 3);
  }
  SUBCASE("to a kill") {
    scene.end(3, {.signal = SIGKILL});
    CHECK(scene.outcome() == "killed 3");
    CHECK(status_of(scene) == 137);
  }
  SUBCASE("to the OOM killer") {
    scene.add(1, RankEnded{.rank = 3, .signal = SIGKILL, .oom = OomSign::machine_counter});
    CHECK(scene.outcome() == "host-oom 3");
    CHECK(scene.verdict().confidence == Confidence::possible);
  }
  SUBCASE("to an exit with 0") {
    scene.end(1, {});
    CHECK(scene.outcome() == "early-exit 1");
    CHECK(status_of(scene) == 1);
  }
  SUBCASE("that was still dying when we stopped it") {
    scene.print(2, raised("save", "OSError: [Errno 28] No space left on device"));
    scene.add({}, Stopping{.cause = StopCause::failure});
    scene.end({.rank = 2, .signal = SIGTERM, .after_our_signal = true});
    CHECK(scene.outcome() == "storage 2 save");
  }
  SUBCASE("and with no other sign, no rank is") {
    scene.add(1, RankEnded{.rank = 2, .signal = SIGTERM, .after_our_signal = true});
    CHECK(scene.outcome() == "network step");
    CHECK(scene.verdict().confidence == Confidence::possible);
  }
}

TEST_CASE("an error that no rule knows does not outrank a crash at the same moment") {
  Scene scene;
  scene.end(0, {.code = 1}, raised("unpack", "struct.error: unpack requires a buffer of 4 bytes"));
  scene.end(1, {.signal = SIGSEGV});
  CHECK(scene.outcome() == "crash 1");
}

TEST_CASE("ranks that fail alike are all culprits, unless they are all the ranks") {
  Scene scene;
  for (const Rank rank : {1, 3}) scene.end(rank, {.code = 1}, raised("parse", "KeyError: 'lr'"));
  CHECK(scene.outcome() == "exception 1,3 parse");
  for (const Rank rank : {0, 2}) scene.end(rank, {.code = 1}, raised("parse", "KeyError: 'lr'"));
  CHECK(scene.outcome() == "exception parse");
}

TEST_CASE("a job's own time-out is blamed on the rank that it waited for") {
  Scene scene;
  scene.actors[2] = blocked_in("load_shard");
  scene.stand_still(5);
  scene.end(0, {.code = 1}, raised("step", "RuntimeError: Timed out waiting 5000ms for recv operation to complete"));
  scene.snapshot(Occasion::failure);
  CHECK(scene.outcome() == "hang 2 load_shard");
}

TEST_CASE("in a PyTorch job, two different exceptions are two causes") {
  Scene scene;
  scene.has_torch = true;
  scene.work(1);
  scene.end(2, {.code = 1}, lost_peer());
  scene.end(0, {.code = 1}, raised("parse", "ValueError: bad"));
  scene.end(1, {.code = 1}, raised("look_up", "KeyError: 3"));
  CHECK(scene.outcome() == "exception 0-1 parse");
}

TEST_CASE("a bare exit status yields to an exception that takes longer to arrive") {
  Scene scene;
  scene.end(0, {.code = 2}, "giving up\n");
  scene.work(2);
  scene.end(3, {.code = 1}, raised("parse", "ValueError: bad"));
  CHECK(scene.outcome() == "exception 3 parse");
}

TEST_CASE("ranks that had finished are not blamed for the last one's failed upload") {
  Scene scene;
  for (const Rank rank : {1, 2, 3}) scene.end(rank, {});
  scene.end(0, {.code = 1}, raised("upload", "ConnectionResetError: [Errno 104] Connection reset by peer"));
  CHECK(scene.outcome() == "exception 0 upload");
}

TEST_CASE("the rank that notices a mismatch is not the one that caused it") {
  Scene scene;
  const auto abort = [&] {
    scene.end(1, {.signal = SIGABRT}, "  what():  op.preamble.length <= op.nbytes. 128 vs 64\n");
  };
  SUBCASE("the recorders say who did") {
    for (auto& entry : scene.actors)
      entry.second.collectives = {
          {.group = "0", .sequence = 3, .call = "all_reduce", .sizes = entry.first == 2 ? "[16]" : "[8]"}};
    scene.snapshot(Occasion::failure);
    abort();
    CHECK(scene.outcome() == "collective-mismatch 2 step");
  }
  SUBCASE("without them no one is named") {
    abort();
    CHECK(scene.outcome() == "collective-mismatch");
  }
}

TEST_CASE("an error that was survived explains no later exit") {
  Scene scene;
  std::string later;
  for (int line = 0; line < 50; ++line) later += "working\n";
  scene.end(1, {.code = 4}, raised("parse", "ValueError: bad") + later);
  CHECK(scene.outcome() == "unknown 1");
}

TEST_CASE("ranks that end one after another with 0 are healthy, as are those that we stop") {
  Scene scene;
  scene.end(0, {});
  scene.add({}, Stopping{.cause = StopCause::signal, .signal = SIGINT});
  scene.end({.rank = 1, .code = 1, .after_our_signal = true}, lost_peer());
  CHECK(scene.outcome() == "none");
  CHECK(exit_status_of(scene.model, scene.verdict()) == 130);
}

TEST_CASE("the nodes' clocks play no part") {
  Scene scene;
  scene.add(0, Counters{.node_time = 1000h});
  scene.add(1, Counters{.node_time = 1ms});
  scene.end(3, {.code = 1}, "2031-01-01 00:00:00\n" + raised("parse", "ValueError: bad"));
  scene.end(0, {.code = 1}, "1999-01-01 00:00:00\n" + raised("unpack", "IndexError"));
  CHECK(scene.outcome() == "exception 3 parse");
}

TEST_CASE("ranks that fail while a node is silent have lost that node") {
  Scene scene;
  scene.add(1, NodeSilent{});
  scene.end(0, {.code = 1}, lost_peer());
  CHECK(scene.outcome() == "node-lost 2-3");
  CHECK(status_of(scene) == 125);
}

TEST_CASE("a rank that loses a peer to our own signal has not failed") {
  Scene scene;
  scene.add({}, Stopping{.cause = StopCause::signal, .signal = SIGINT});
  scene.end(2, {.code = 1}, lost_peer());
  CHECK(scene.verdict().cause == Cause::none);
}

TEST_CASE("a node whose silence is noticed only after its peers have failed") {
  Scene scene;
  scene.end(0, {.code = 1}, lost_peer());
  SUBCASE("is lost") {
    scene.add(1, NodeSilent{});
    CHECK(scene.outcome() == "node-lost 2-3");
  }
  SUBCASE("is not, if it comes back") {
    scene.add(1, NodeSilent{});
    scene.add(1, NodeBack{});
    CHECK(scene.verdict().cause != Cause::node_lost);
  }
  SUBCASE("is not, if it answered after their failure") {
    scene.snapshot(Occasion::failure);
    scene.add(1, NodeSilent{});
    CHECK(scene.verdict().cause != Cause::node_lost);
  }
}

TEST_CASE("in a log that repeats its errors, the one that ends the job is found with all its ranks and its line") {
  std::string log;
  const auto add = [&](int rank, const std::string& lines) {
    for (const auto& line : split(lines, "\n")) log += strf("[rank{}]: {}\n", rank, line);
  };
  for (int round = 0; round < 2000; ++round)
    add(round % 16,
        strf("Traceback (most recent call last):\n  File \"/work/job.py\", line 5, in load\nKeyError: {}\n{}", round,
             steps(3)));
  const auto lines = std::count(log.begin(), log.end(), '\n');
  for (const int rank : {3, 11}) add(rank, raised("fit", "KeyError: 7"));
  const auto verdict = explained(log);
  CHECK(outcome_of(verdict) == "exception 3,11 fit");
  CHECK(verdict.log_place.value_or(decltype(verdict.log_place)::value_type{}).line == lines + 4);
}

TEST_CASE("of an endless chain of errors, the first is the cause") {
  std::string log = raised("load", "KeyError: 'label'");
  const std::string link = "\nDuring handling of the above exception, another exception occurred:\n\n";
  for (int round = 0; round < 200; ++round) log += link + raised("retry", "OSError: again");
  const auto verdict = explained(log + link + raised("give_up", "RecursionError: too deep"));
  CHECK(outcome_of(verdict) == "exception load");
}

}  // namespace
}  // namespace rankwatch
