// A training loop in miniature, in CUDA and NCCL, with faults to try rankwatch on. It takes one GPU for each rank.
//
//   rankwatch run -H n1:2,n2:2 --hang-timeout 10s --on-hang kill -- allreduce --fault wrong-size --at-rank 3
//
// Faults: lag, wrong-op, wrong-size, stop, die, leave, illegal-access, out-of-memory. With --graph it replays one
// captured step, which NCCL reports no calls for.
#include <cuda_runtime.h>
#include <nccl.h>
#include <netdb.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

constexpr std::size_t kCount = 1 << 16;

struct Options {
  std::string fault;
  int at_rank = 1;
  int at_step = 5;
  int steps = 20;
  int pause_ms = 50;
  bool graph = false;
};

struct Worker {
  int rank = 0;
  int size = 1;
  ncclComm_t world = nullptr;
  cudaStream_t stream = nullptr;
  float* gradients = nullptr;
};

void check(cudaError_t result) {
  if (result == cudaSuccess) return;
  std::fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(result));
  std::exit(1);
}

void check(ncclResult_t result) {
  if (result == ncclSuccess) return;
  std::fprintf(stderr, "NCCL error: %s\n", ncclGetErrorString(result));
  std::exit(1);
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  if (value != nullptr) return value;
  std::fprintf(stderr, "%s is not set: start this with rankwatch or torchrun\n", name);
  std::exit(2);
}

Options parse(int argc, char** argv) {
  Options options;
  for (int index = 1; index < argc; ++index) {
    const std::string name = argv[index];
    int* number = name == "--at-rank"    ? &options.at_rank
                  : name == "--at-step"  ? &options.at_step
                  : name == "--steps"    ? &options.steps
                  : name == "--pause-ms" ? &options.pause_ms
                                         : nullptr;
    if (name == "--graph") {
      options.graph = true;
    } else if (index + 1 < argc && number != nullptr) {
      *number = std::atoi(argv[++index]);
    } else if (index + 1 < argc && name == "--fault") {
      options.fault = argv[++index];
    } else {
      std::fprintf(
          stderr, "usage: allreduce [--fault NAME] [--at-rank R] [--at-step S] [--steps N] [--pause-ms T] [--graph]\n");
      std::exit(2);
    }
  }
  return options;
}

// Rank 0 hands it out on the master port.
ncclUniqueId share_id(const Worker& worker) {
  ncclUniqueId id;
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* master = nullptr;
  if (getaddrinfo(variable("MASTER_ADDR").c_str(), variable("MASTER_PORT").c_str(), &hints, &master) != 0) std::exit(2);
  const int own = socket(master->ai_family, SOCK_STREAM, 0);
  if (worker.rank == 0) {
    check(ncclGetUniqueId(&id));
    if (bind(own, master->ai_addr, master->ai_addrlen) != 0 || listen(own, worker.size) != 0) std::exit(2);
    for (int told = 1; told < worker.size; ++told) {
      const int peer = accept(own, nullptr, nullptr);
      send(peer, &id, sizeof id, 0);
      close(peer);
    }
  } else {
    while (connect(own, master->ai_addr, master->ai_addrlen) != 0) usleep(10000);
    recv(own, &id, sizeof id, MSG_WAITALL);
  }
  close(own);
  freeaddrinfo(master);
  return id;
}

Worker join() {
  Worker worker{std::stoi(variable("RANK")), std::stoi(variable("WORLD_SIZE"))};
  check(cudaSetDevice(std::stoi(variable("LOCAL_RANK"))));
  check(ncclCommInitRank(&worker.world, worker.size, share_id(worker), worker.rank));
  check(cudaStreamCreateWithFlags(&worker.stream, cudaStreamNonBlocking));
  check(cudaMalloc(&worker.gradients, (worker.size + 2) * kCount * sizeof(float)));
  return worker;
}

__global__ void backward(float* gradients, float value) { gradients[blockIdx.x * blockDim.x + threadIdx.x] = value; }

void load_next_batch() {
  while (true) pause();
}

void launch_step(const Worker& worker, const std::string& fault) {
  if (fault == "lag") load_next_batch();
  if (fault == "stop") std::raise(SIGSTOP);
  if (fault == "die") std::raise(SIGKILL);
  if (fault == "leave") _exit(0);
  if (void* too_much = nullptr; fault == "out-of-memory") check(cudaMalloc(&too_much, std::size_t{1} << 42));
  backward<<<kCount / 256, 256, 0, worker.stream>>>(fault == "illegal-access" ? nullptr : worker.gradients, 1);
  if (fault == "wrong-op") {
    check(ncclAllGather(worker.gradients, worker.gradients + kCount, kCount, ncclFloat, worker.world, worker.stream));
  } else {
    const auto count = fault == "wrong-size" ? kCount / 2 : kCount;
    check(ncclAllReduce(worker.gradients, worker.gradients, count, ncclFloat, ncclSum, worker.world, worker.stream));
  }
}

cudaGraphExec_t capture_step(const Worker& worker) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t step = nullptr;
  check(cudaStreamBeginCapture(worker.stream, cudaStreamCaptureModeThreadLocal));
  launch_step(worker, "");
  check(cudaStreamEndCapture(worker.stream, &graph));
  check(cudaGraphInstantiateWithFlags(&step, graph, 0));
  check(cudaGraphDestroy(graph));
  return step;
}

void train(const Worker& worker, const Options& options) {
  check(ncclBroadcast(worker.gradients, worker.gradients, kCount, ncclFloat, 0, worker.world, worker.stream));
  cudaGraphExec_t captured = options.graph ? capture_step(worker) : nullptr;
  for (int step = 0; step < options.steps; ++step) {
    if (options.graph) {
      check(cudaGraphLaunch(captured, worker.stream));
    } else {
      launch_step(worker, worker.rank == options.at_rank && step == options.at_step ? options.fault : "");
    }
    check(cudaStreamSynchronize(worker.stream));
    if (options.pause_ms > 0) usleep(1000 * options.pause_ms);
  }
  if (options.graph) check(cudaGraphExecDestroy(captured));
}

}  // namespace

int main(int argc, char** argv) {
  const auto options = parse(argc, argv);
  const auto worker = join();
  std::printf("joined\n");
  std::fflush(stdout);
  train(worker, options);
  check(ncclCommDestroy(worker.world));
  std::printf("finished %d steps\n", options.steps);
}
