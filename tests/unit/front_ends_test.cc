#include "launcher/dialects/front_ends.h"

#include "launcher/dialects/spelling.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

std::optional<int> values_of_some_watch_options(const std::string& name) {
  if (is_one_of(name, {"--out", "--hang-timeout", "--nodes"})) return 1;
  return name == "--no-preload" ? std::optional{0} : std::nullopt;
}

std::optional<int> values_of_some_run_options(const std::string& name) {
  if (is_one_of(name, {"--out", "--hang-timeout", "--format", "--mpi", "-N", "-H", "-x"})) return 1;
  return is_one_of(name, {"--no-preload", "--dry-run"}) ? std::optional{0} : std::nullopt;
}

std::optional<Replacement> replacement_of(const std::string& line, Environment variables = {}) {
  variables["PATH"] = "/usr/bin:/bin";
  return replacement_for(split(line, " "),
                         {"/p/bin/rankwatch", variables, values_of_some_run_options, values_of_some_watch_options});
}

// With "WATCH" for this program's `watch`. Empty if rankwatch deals with the line itself.
std::string replaced(const std::string& line, const Environment& variables = {}) {
  constexpr std::string_view kWatch = "/p/bin/rankwatch watch";
  auto text = join(replacement_of(line, variables).value_or(Replacement{}).command, " ");
  for (std::size_t at = 0; (at = text.find(kWatch)) != std::string::npos;) text.replace(at, kWatch.size(), "WATCH");
  return text;
}

std::string notes_on(const std::string& line) { return join(replacement_of(line).value_or(Replacement{}).notes, "\n"); }

TEST_CASE("a front end runs under watch, with our options from before or after its name") {
  CHECK(replaced("accelerate launch train.py --out x") == "WATCH -- accelerate launch train.py --out x");
  CHECK(replaced("accelerate launch --out x train.py") == "WATCH --out x -- accelerate launch train.py");
  CHECK(replaced("--nodes 2 --no-preload uv --out=x run a") == "WATCH --nodes 2 --no-preload --out=x -- uv run a");
  CHECK(replaced("env --out x") == "WATCH -- env --out x");
  CHECK(replaced("./train.sh --dry-run") == "WATCH -- ./train.sh --dry-run");
  CHECK(contains(notes_on("ray job submit -- python train.py"), "ray start --block"));
  CHECK(notes_on("ray start --block").empty());
}

TEST_CASE("our own commands, guesses at them, and the spellings are not front ends") {
  for (const auto* line : {"", "--version", "status", "stauts", "kill run", "ls", "install dir", "watch -- accelerate",
                           "run -N 2 -- python a.py", "run --colour -- srun a", "torchrun a.py", "/v/bin/mpiexec ./a",
                           "python3 -u -W ignore -m torch.distributed.run a.py", "--out"}) {
    CAPTURE(line);
    CHECK(replaced(line).empty());
  }
  CHECK(replaced("--out x python -m deepspeed.launcher.runner a.py") ==
        "/p/bin/rankwatch python -m deepspeed.launcher.runner --out x a.py");
}

TEST_CASE("watch goes between the options of srun and its command") {
  for (const std::string options :
       {"-l", "-N2 -n 4", "-lN 2 -K", "-K1 --exclusive", "--nodes 2 --gres=gpu:8", "--cpus-per-t 4 --unbuf", "-J env",
        "--site-flag", "--site-option value", "--mpi=pmix --"}) {
    CAPTURE(options);
    CHECK(replaced("srun " + options + " env -u A") == "srun " + options + " WATCH -- env -u A");
  }
  CHECK(replaced("srun -n1 ./a : -n2 ./b") == "srun -n1 WATCH -- ./a : -n2 WATCH -- ./b");
  CHECK(replaced("srun -n1 : -n2 ./b") == "srun -n1 : -n2 WATCH -- ./b");
  for (const auto* line : {"srun --out x -l ./a", "watch --out x -- srun -l ./a", "run --out x -- srun -l ./a"})
    CHECK(replaced(line) == "srun -l WATCH --out x -- ./a");
}

TEST_CASE("an srun with nothing to watch is left as it is") {
  for (const auto* line : {"srun", "srun --help", "srun -N", "srun rankwatch torchrun a.py", "srun --multi-prog f"})
    CHECK(replaced(line) == line);
  CHECK(contains(notes_on("srun --bcast=/tmp/a ./a"), "unwatched"));
}

TEST_CASE("a container gets our prefix mounted beside the user's own mounts") {
  const std::string mount = "/p:/opt/rankwatch-from-host:ro+nofail";
  CHECK(replaced("srun --container-image i ./a").starts_with("srun --container-mounts=" + mount + " --container-im"));
  CHECK(contains(replaced("srun --container-mounts /a:/a --container-name=n ./a"), " /a:/a," + mount + " "));
  CHECK(contains(replaced("srun ./a", {{"PYXIS_CONTAINER_IMAGE", "i"}, {"PYXIS_CONTAINER_MOUNTS", "/b"}}),
                 "--container-mounts=/b," + mount + " /bin/sh -c "));
}

TEST_CASE("watch goes before the command of horovodrun") {
  CHECK(replaced("horovodrun -np 4 -Hn1:4 --gloo --blacklist-cooldown-range 1 2 --no-autotune python a.py") ==
        "horovodrun -np 4 -Hn1:4 --gloo --blacklist-cooldown-range 1 2 --no-autotune WATCH -- python a.py");
  CHECK(replaced("horovodrun --check-build") == "horovodrun --check-build");
}

TEST_CASE("run never starts a job once for each task") {
  Environment step{{"SLURM_JOB_ID", "7"}, {"SLURM_STEP_ID", "0"}, {"SLURM_STEP_NUM_TASKS", "4"}};
  CHECK(replaced("run --out x -- ./a", step) == "WATCH --out x -- ./a");
  CHECK(replaced("run ./a", {{"PMI_SIZE", "2"}}) == "WATCH -- ./a");
  CHECK(contains(error_of([&] { replaced("run -N 8 -- ./a", step); }), "one of 4 tasks"));
  CHECK(contains(error_of([] { replaced("run -N 2 -- srun ./a"); }), "cannot honour -N"));
  CHECK(replaced("run -H localhost -- ./a", step).empty());

  SUBCASE("an interactive shell is no task") { step["SLURM_PTY_PORT"] = "40000"; }
  SUBCASE("the shell of salloc is no task") { step["SLURM_STEP_ID"] = "4294967290"; }
  SUBCASE("a single task may start a job") { step["SLURM_STEP_NUM_TASKS"] = "1"; }
  CHECK(replaced("run -- ./a", step).empty());
}

TEST_CASE("run with an option that only srun has is srun, inside an allocation") {
  const Environment batch{{"SLURM_JOB_ID", "7"}};
  CHECK(replaced("run -N2 --out x -n4 --mpi=pmix -- ./a", batch) == "srun -N2 -n4 --mpi=pmix WATCH --out x -- ./a");
  CHECK(replaced("run -N2 -n4 -- ./a").empty());
  CHECK(replaced("run -x A -n4 -- ./a", batch).empty());
}

TEST_CASE("a launcher's ranks run under the launcher's own interpreter") {
  const Scratch folder;
  const auto python = folder.write("python3.12", "");
  const auto interpreter = [&](const std::string& script) {
    return python_of(spelling_of({folder.write("torchrun", script)}).value_or(Spelling{}), "/usr/bin");
  };
  CHECK(interpreter("#!" + python + " -E\n") == python);
  CHECK(interpreter("#!/bin/sh\n'''exec' " + python + " \"$0\" \"$@\"\n' '''\n") == python);
  CHECK(interpreter("#!/bin/sh\n'''exec' \"" + python + "\" \"$0\" \"$@\"\n' '''\n") == python);
  CHECK(interpreter("#!/usr/bin/env bash\n") == "python3");
  const auto beside = folder.write("python", "");
  CHECK(interpreter("#!/usr/bin/env bash\n") == beside);
  CHECK(error_of([] { python_of({.head = {"/absent/torchrun"}}, ""); }) == "there is no /absent/torchrun");
}

}  // namespace
}  // namespace rankwatch
