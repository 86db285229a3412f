#include "common/base/strf.h"
#include "launcher/guest/platform.h"
#include "launcher/watch/numbering.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

// As "1 of 4 at n1". The variables and the command are words apart by spaces.
std::string place_with(const std::string& variables, const std::string& command = "python train.py",
                       const std::string& host = "n2") {
  CopyFacts facts{.command = split(command, " "), .host = host, .read = [](const std::string& path) {
                    return std::string{path == "/etc/hosts" ? "10.0.0.5\ttrain-2.workers.ml.svc train-2\n"
                                       : path == "nodes"    ? "a1\na1\na2\n"
                                                            : ""};
                  }};
  for (const auto& word : split(variables, " "))
    facts.variables[word.substr(0, word.find('='))] = join(split(word.substr(word.find('=') + 1), "+"), " ");
  const auto place = place_of_copy(facts);
  return strf("{} of {} at {}", place.node, place.copies ? std::to_string(*place.copies) : "?", place.head);
}

constexpr auto kAlone = "0 of 1 at ";
const std::string kStep = "SLURM_JOB_ID=7 SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_NODELIST=gpu[07-08],a1 ";

TEST_CASE("a copy knows its place by the variables of each scheduler and MPI") {
  CHECK(place_with("") == kAlone);
  CHECK(place_with(kStep) == "3 of 4 at gpu07");
  CHECK(place_with(kStep + "PMI_RANK=3 PMI_SIZE=4") == "3 of 4 at gpu07");
  CHECK(place_with(kStep + "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8") == "5 of 8 at ");
  CHECK(place_with("PMI_RANK=1 PMI_SIZE=2 PBS_NODENUM=0") == "1 of 2 at ");
  CHECK(place_with("PALS_RANKID=6 PALS_APID=x") == "6 of ? at ");
  CHECK(place_with("JSM_NAMESPACE_RANK=2 JSM_NAMESPACE_SIZE=6") == "2 of 6 at ");
  CHECK(place_with("HOROVOD_RANK=2 HOROVOD_SIZE=4") == "2 of 4 at ");
  CHECK(place_with("FLUX_TASK_RANK=1 FLUX_JOB_SIZE=2 PMI_RANK=1 PMI_SIZE=2") == "1 of 2 at ");
  CHECK(place_with("PBS_NODENUM=1 PBS_NODEFILE=nodes") == "1 of ? at a1");
  CHECK(place_with("LSB_MCPU_HOSTS=n1+8+n2+8 LSB_JOBID=4") == "1 of ? at n1");
}

TEST_CASE("a copy knows its place in a pod") {
  CHECK(place_with("LWS_WORKER_INDEX=1 LWS_GROUP_SIZE=2 LWS_LEADER_ADDRESS=l-0.l") == "1 of 2 at l-0.l");
  CHECK(place_with("PET_NODE_RANK=1 PET_NNODES=2 PET_MASTER_ADDR=m RANK=1 WORLD_SIZE=16") == "1 of 2 at m");
  CHECK(place_with("MASTER_ADDR=m RANK=2 WORLD_SIZE=3") == "2 of 3 at m");
  CHECK(place_with("JAX_PROCESS_ID=1 JAX_NUM_PROCESSES=4 JAX_COORDINATOR_ADDRESS=j-0.j:1234") == "1 of 4 at j-0.j");
  CHECK(place_with("PET_NNODES=1:4 PET_RDZV_ENDPOINT=e-worker-0:23456", "torchrun", "e-worker-3") ==
        "3 of ? at e-worker-0");
  CHECK(place_with("JOB_COMPLETION_INDEX=2", "python", "train-2") == "2 of ? at train-0.workers.ml.svc");
}

TEST_CASE("a copy knows its place by its launcher's options") {
  CHECK(place_with("", "torchrun --nnodes 2 --node_rank=1 --master-addr 10.0.0.1 t.py") == "1 of 2 at 10.0.0.1");
  CHECK(place_with("", "accelerate launch --num_machines 3 --machine_rank 2 --main_process_ip m") == "2 of 3 at m");
  CHECK(place_with("", "torchrun --nnodes 2 --rdzv_endpoint [fd00::1]:29400 --node-rank 1") == "1 of 2 at fd00::1");
  CHECK(place_with("", "torchrun --nnodes 2 --rdzv_endpoint n1:29400") == "1 of ? at n1");
}

TEST_CASE("a batch script, one node and numbers that make no sense leave a copy alone") {
  CHECK(place_with("SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=8") == kAlone);
  CHECK(place_with("MASTER_ADDR=m", "torchrun --nnodes 1 --node-rank 0") == kAlone);
  CHECK(place_with("", "torchrun --nnodes 2 --rdzv_endpoint login:29400") == kAlone);
  CHECK(place_with("PMI_RANK=9 PMI_SIZE=2") == kAlone);
  CHECK(place_with("PMI_RANK=-1 PMI_SIZE=2") == kAlone);
  CHECK(place_with("PMI_RANK=1 PMI_SIZE=2000000000") == kAlone);
}

// Each command is on the node of its number.
std::vector<PlacedRank> below(int command, std::initializer_list<int> ranks, int world_size, int port = 0) {
  std::vector<PlacedRank> found;
  for (const int rank : ranks)
    found.push_back({command, {port + world_size * 100 + rank, command, rank, world_size, port}});
  return found;
}

// As "3 of 4": so many ranks have been found. Empty if the commands stay the ranks.
std::string chosen(std::initializer_list<std::vector<PlacedRank>> groups, int commands, bool is_guest = false) {
  std::vector<PlacedRank> found;
  for (const auto& group : groups) found.insert(found.end(), group.begin(), group.end());
  NumberingFacts facts{.commands = commands, .may_have_idle_commands = is_guest};
  for (Rank command = 0; command < commands; ++command) facts.running_commands.insert(command);
  const auto numbering = choose_numbering(found, facts);
  return numbering ? strf("{} of {}", numbering->ranks.size(), numbering->world_size) : "";
}

TEST_CASE("the job is the largest group that has a rank below every command") {
  CHECK(chosen({below(0, {0, 1}, 4), below(1, {2, 3}, 4)}, 2) == "4 of 4");
  CHECK(chosen({below(0, {0, 1}, 4), below(1, {2}, 4)}, 2) == "3 of 4");
  CHECK(chosen({below(0, {0, 1}, 4)}, 2).empty());
  CHECK(chosen({below(0, {0}, 1), below(0, {0, 1, 2}, 3)}, 1) == "3 of 3");
  CHECK(chosen({below(0, {0, 1}, 2, 29500), below(0, {0, 1}, 2, 29600)}, 1) == "2 of 2");
}

TEST_CASE("the commands stay the ranks beside their helpers, and where each has a job of its own") {
  CHECK(chosen({below(0, {0}, 2), below(1, {1}, 2)}, 2).empty());
  CHECK(chosen({below(0, {0}, 2), below(1, {1}, 2), below(0, {0, 1, 2}, 3)}, 2).empty());
  CHECK(chosen({below(0, {0, 1}, 2), below(1, {0, 1}, 2)}, 2).empty());
  CHECK(chosen({below(0, {0, 1}, 2, 29500), below(1, {0, 1}, 2, 29600)}, 2).empty());
  CHECK(chosen({below(0, {7}, 4)}, 1).empty());
}

TEST_CASE("under watch a copy may have no rank, as a Ray head has") {
  CHECK(chosen({below(1, {0}, 2), below(2, {1}, 2)}, 3, true) == "2 of 2");
  CHECK(chosen({below(1, {0}, 2), below(2, {1}, 2)}, 3).empty());
}

}  // namespace
}  // namespace rankwatch
