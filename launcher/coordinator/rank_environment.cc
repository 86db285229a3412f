#include "launcher/coordinator/rank_environment.h"

#include <numeric>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "diagnostics/motion.h"

namespace rankwatch {
namespace {

bool is_forwarded(std::string_view name) {
  return is_one_of(name, {"PATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV"}) ||
         starts_with_any(name, {"PYTHON",     "PYENV_",  "NCCL_",   "TORCH_", "PYTORCH_", "GLOO_", "TP_",
                                "CUDA_",      "CUBLAS_", "CUDNN_",  "OMP_",   "MKL_",     "UCX_",  "FI_",
                                "DEEPSPEED_", "DS_",     "BYTEPS_", "DMLC_",  "HOROVOD_", "NVTE_", "TRITON_"});
}

}  // namespace

void forward_variables(Job& job, const Environment& own, const Strings& options) {
  for (const auto& [name, value] : own) {
    // A scheduler sets each node's visible GPUs, and that list must not be widened.
    if (is_forwarded(name)) (name == "CUDA_VISIBLE_DEVICES" ? job.defaults : job.variables)[name] = value;
  }
  for (const auto& option : options) {
    const auto equals = option.find('=');
    const auto name = option.substr(0, equals);
    if (name.empty() || contains_any(name, {" ", "\t", "\n"}))
      throw Error{strf("-x '{}' names no variable", printable(option)), "write -x NAME or -x NAME=VALUE"};
    if (equals == std::string::npos && !own.contains(name))
      throw Error{strf("-x {}: that variable is not set", name), strf("export it, or write -x {}=VALUE", name)};
    job.variables[name] = equals == std::string::npos ? own.at(name) : option.substr(equals + 1);
  }
  std::set<std::string> names;
  for (const auto& environment : {job.variables, job.defaults}) {
    for (const auto& [name, value] : environment) names.insert(name);
  }
  job.manifest.forwarded.assign(names.begin(), names.end());
}

Start start_order(const Job& job, const Launched& launch, Node node, const std::string& interface) {
  const auto& counts = launch.ranks_per_node;
  const auto world_size = std::to_string(std::accumulate(counts.begin(), counts.end(), 0));
  Start order{.first_rank = std::accumulate(counts.begin(), counts.begin() + node, 0),
              .ranks = counts[node],
              .master_port = launch.master_port,
              .variables = {{"WORLD_SIZE", world_size},
                            {"LOCAL_WORLD_SIZE", std::to_string(counts[node])},
                            {"GROUP_RANK", std::to_string(node)},
                            {"GROUP_WORLD_SIZE", std::to_string(counts.size())},
                            {"ROLE_NAME", "default"},
                            {"ROLE_WORLD_SIZE", world_size},
                            {"MASTER_ADDR", launch.master_address},
                            {"MASTER_PORT", std::to_string(launch.master_port)},
                            {"TORCHELASTIC_RUN_ID", job.manifest.run_id},
                            {"TORCHELASTIC_RESTART_COUNT", "0"},
                            {"TORCHELASTIC_MAX_RESTARTS", "0"},
                            {"TORCHELASTIC_USE_AGENT_STORE", "False"},  // so rank 0 hosts the store
                            {"RANKWATCH_RUN_ID", job.manifest.run_id}},
              .defaults = {{"PYTHONUNBUFFERED", "1"}, {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"}},
              .sample_interval = sample_interval(job.manifest.policy),
              .preload = job.preload};
  if (counts[node] > 1) order.defaults["OMP_NUM_THREADS"] = "1";
  if (interface.empty()) return order;
  order.defaults["GLOO_SOCKET_IFNAME"] = order.defaults["TP_SOCKET_IFNAME"] = interface;
  if (counts.size() > 1) order.defaults["NCCL_SOCKET_IFNAME"] = interface;
  return order;
}

}  // namespace rankwatch
