#include <csignal>

#include "tests/unit/scene.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

// Each of two commands has two of four ranks below it.
struct BelowLaunchers : Scene {
  BelowLaunchers() : Scene{2} { find_ranks({.world_size = 4}); }

  void find_ranks(const RanksFound& event) {
    add({}, event);
    for (int rank = 0; rank < 4; ++rank) add(Node{rank / 2}, RankStarted{rank, 200 + rank, true});
  }

  void end_found(RankEnded end) {
    end.is_found = true;
    add(model.layout.node_of(end.rank), end);
  }

  // On the second node.
  void print_shared(const std::string& text) {
    OutputImporter importer{[this](Rank /*command*/, Event event) { add(Node{1}, std::move(event)); }};
    importer.share_streams();
    importer.add(model.run.latest, 1, Stream::errors, text);
    importer.settle(model.run.latest, 1);
  }
};

TEST_CASE_FIXTURE(BelowLaunchers, "an error without a tag is that of the found rank which then fails") {
  print_shared(raised("look_up", "KeyError: 'label'"));
  end_found({.rank = 3, .code = 1});
  end_found({.rank = 2, .signal = SIGTERM});
  CHECK(outcome() == "exception 3 look_up");
  add(Node{1}, RankEnded{.rank = 1, .code = 42});
  CHECK(outcome() == "exception 3 look_up");
  add({}, Stopping{StopCause::failure});
  CHECK(exit_status_of(model, verdict()) == 42);
}

TEST_CASE_FIXTURE(BelowLaunchers, "a found rank whose status was lost is judged by what it and its launcher print") {
  end_found({.rank = 3, .lacks_status = true});
  CHECK(verdict().cause == Cause::none);
  SUBCASE("its own error, which mp.spawn prints") {
    print_shared("-- Process 1 terminated with the following error:\n" + raised("look_up", "KeyError: 'label'"));
    CHECK(outcome() == "exception 3 look_up");
  }
  SUBCASE("the launcher's word that it was killed") {
    print_shared("torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with signal SIGKILL\n");
    CHECK(outcome() == "killed 3");
  }
  SUBCASE("a peer that has lost it") {
    print_shared(lost_peer());
    end_found({.rank = 2, .code = 1});
    CHECK(outcome() == "early-exit 3");
    CHECK(contains(verdict().summary, "ended in an unknown way"));
  }
}

TEST_CASE_FIXTURE(BelowLaunchers, "a killed rank is named though a peer that lost it was seen to end first") {
  print_shared(lost_peer());
  end_found({.rank = 2, .code = 1});
  end_found({.rank = 1, .signal = SIGKILL});
  CHECK(outcome() == "killed 1");
  SUBCASE("unless a launcher kills all that are left") {
    end_found({.rank = 0, .signal = SIGKILL});
    CHECK(verdict().cause != Cause::killed);
  }
}

TEST_CASE_FIXTURE(BelowLaunchers, "found ranks that exit with 1 and no error have failed only if their command does") {
  for (const int rank : {0, 1, 2, 3}) end_found({.rank = rank, .code = 1});
  add(Node{0}, RankEnded{.rank = 0});
  CHECK(verdict().cause == Cause::none);
  add(Node{1}, RankEnded{.rank = 1, .code = 1});
  CHECK(verdict().cause == Cause::unknown);
}

TEST_CASE_FIXTURE(BelowLaunchers,
                  "an error that no rank has sent a copy of is the driver's, unless it names a worker") {
  const auto end_all = [this] {
    for (const int rank : {0, 1, 2, 3}) end_found({.rank = rank, .code = 1, .sent_notices = true});
  };
  SUBCASE("the driver's own") {
    print_shared(raised("prepare", "KeyError: 'prompt'"));
    end_all();
    CHECK(verdict().cause == Cause::none);
  }
  SUBCASE("that of a worker on another node") {
    print_shared(raised("train", "ray.exceptions.RayTaskError(KeyError): ray::Actor.step() (pid=201, ip=10.0.0.1)") +
                 "  File \"/work/actor.py\", line 9, in score\n    return table[key]\nKeyError: 'prompt'\n");
    end_all();
    CHECK(outcome() == "exception 1 score");
  }
}

TEST_CASE_FIXTURE(BelowLaunchers, "a signal to a found rank is a failure only if the job suffers from it") {
  end_found({.rank = 1, .signal = SIGKILL});
  CHECK(verdict().cause == Cause::none);
  SUBCASE("its launcher ends the others too") {
    for (const int rank : {0, 2, 3}) end_found({.rank = rank, .signal = SIGKILL});
    actors.clear();
    work(20);
    CHECK(verdict().cause == Cause::none);
  }
  SUBCASE("the others are left waiting") {
    work(20);
    CHECK(outcome() == "killed 1");
  }
}

TEST_CASE_FIXTURE(BelowLaunchers, "a new attempt forgets the last one's failure") {
  print_shared(raised("look_up", "KeyError: 'label'"));
  end_found({.rank = 3, .code = 1});
  find_ranks({.world_size = 4, .ended_attempt = PastAttempt{.cause = "exception"}});
  CHECK(model.run.phase == RunPhase::running);
  CHECK(verdict().cause == Cause::none);
  CHECK(model.past_attempts().size() == 1);
}

TEST_CASE("ranks that all wait while others are not seen are hung only at the busy time-out") {
  Scene scene;
  scene.add(Node{1}, CopyLeft{});
  scene.actors.erase(2);
  scene.actors.erase(3);
  scene.stand_still(20);
  CHECK(scene.verdict().cause == Cause::none);
  scene.stand_still(50);
  CHECK(scene.verdict().cause == Cause::hang);
}

}  // namespace
}  // namespace rankwatch
