#include "launcher/launch/rank_environment.h"

#include <fnmatch.h>

#include <algorithm>
#include <numeric>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "diagnostics/model/timelines.h"

namespace rankwatch {
namespace {

constexpr std::string_view kForwardedPrefixes =
    "PYTHON PYENV_ NCCL_ TORCH_ PYTORCH_ TORCHINDUCTOR_ TORCHDYNAMO_ GLOO_ TP_ CUDA_ CUBLAS_ CUDNN_ NVSHMEM_ NVTE_ "
    "TRITON_ OMP_ MKL_ UCX_ FI_ DEEPSPEED_ DS_ BYTEPS_ DMLC_ HOROVOD_ XLA_ JAX_ HF_ TRANSFORMERS_ TOKENIZERS_ WANDB_ "
    "MLFLOW OMPI_MCA_ PMIX_MCA_ MPICH_ MPIR_CVAR_ I_MPI_ MV2_ RANKWATCH_NSYS_ RANKWATCH_NCCL_ HIP_ HSA_ ROCR_ RCCL_ "
    "MIOPEN_ ACCELERATE_";

bool is_forwarded(std::string_view name) {
  static const auto prefixes = split(kForwardedPrefixes, " ");
  return is_one_of(name, {"PATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV"}) ||
         std::any_of(prefixes.begin(), prefixes.end(), [&](const auto& prefix) { return name.starts_with(prefix); });
}

void set(Environment& variables, Words names, std::ptrdiff_t number) {
  for (const auto name : names) variables[std::string{name}] = std::to_string(number);
}

int role_named(const Job& job, std::string_view name) {
  return static_cast<int>(
      std::find_if(job.roles.begin(), job.roles.end(), [&](const RoleSpec& spec) { return spec.role.name == name; }) -
      job.roles.begin());
}

// BytePS counts a machine as one worker, and ps-lite a process.
void add_parameter_server(Environment& variables, const Job& job, const Placement& placement,
                          const Placement::Seat& seat) {
  const auto& workers = placement.role_nodes[role_named(job, "worker")];
  const bool by_machine = job.dialect == Dialect::byteps;
  variables["DMLC_ROLE"] = job.roles[seat.block->role].role.name;
  set(variables, {"DMLC_NUM_SERVER"}, placement.role_sizes[role_named(job, "server")]);
  set(variables, {"DMLC_NUM_WORKER"},
      by_machine ? std::ssize(workers) : placement.role_sizes[role_named(job, "worker")]);
  if (variables["DMLC_ROLE"] != "worker") return;
  set(variables, {"DMLC_WORKER_ID"},
      by_machine ? std::distance(workers.begin(), workers.find(seat.block->node)) : seat.in_role);
  if (!by_machine) return;
  set(variables, {"BYTEPS_LOCAL_RANK"}, seat.local_in_role);
  set(variables, {"BYTEPS_LOCAL_SIZE"}, workers.at(seat.block->node));
}

Environment variables_of_rank(const Job& job, const Placement& placement, Rank rank, bool wires_mpi) {
  const auto& seat = placement.seats[rank];
  const auto& role = job.roles[seat.block->role].role;
  const auto world_size = std::ssize(placement.seats);
  const auto neighbours = std::ssize(placement.ranks_on[seat.block->node]);
  // A named role numbers its ranks by itself. Unnamed roles share one numbering, and differ only in their commands.
  const bool is_named = !role.name.empty();
  auto variables = seat.block->variables;
  set(variables, {"RANK"}, rank);
  set(variables, {"WORLD_SIZE"}, world_size);
  set(variables, {"LOCAL_RANK"}, is_named ? seat.local_in_role : seat.local);
  set(variables, {"LOCAL_WORLD_SIZE"},
      is_named ? placement.role_nodes[seat.block->role].at(seat.block->node) : neighbours);
  if (job.dialect != Dialect::mpirun && job.dialect != Dialect::deepspeed) {
    set(variables, {"ROLE_RANK"}, is_named ? seat.in_role : static_cast<int>(rank));
    set(variables, {"ROLE_WORLD_SIZE"}, is_named ? placement.role_sizes[seat.block->role] : world_size);
    if (is_named) variables["ROLE_NAME"] = role.name;
  }
  if (job.dialect == Dialect::mpirun || wires_mpi) {
    set(variables, {"OMPI_COMM_WORLD_RANK", "PMI_RANK"}, rank);
    set(variables, {"OMPI_COMM_WORLD_SIZE", "OMPI_UNIVERSE_SIZE", "PMI_SIZE"}, world_size);
    set(variables, {"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK", "MPI_LOCALRANKID"}, seat.local);
    set(variables, {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}, neighbours);
  }
  // Under PBS, mpiexec is often that of Cray's PALS, and scripts choose their GPU by these.
  if (job.dialect == Dialect::mpirun && job.variables.contains("PBS_NODEFILE")) {
    set(variables, {"PALS_RANKID"}, rank);
    set(variables, {"PALS_NODEID"}, seat.block->node);
    set(variables, {"PALS_LOCAL_RANKID", "PMI_LOCAL_RANK"}, seat.local);
    set(variables, {"PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE"}, neighbours);
  }
  // Without these, the ranks would inherit Slurm's variables from their agent, the step's one task on the node.
  if (job.via == Via::srun) {
    set(variables, {"SLURM_PROCID"}, rank);
    set(variables, {"SLURM_LOCALID"}, seat.local);
    set(variables, {"SLURM_NODEID"}, seat.block->node);
    set(variables, {"SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"}, world_size);
    set(variables, {"SLURM_NTASKS_PER_NODE"}, neighbours);
  }
  if (job.dialect == Dialect::byteps || job.dialect == Dialect::ps_lite)
    add_parameter_server(variables, job, placement, seat);
  return variables;
}

// "8(x2),4"
std::string tasks_per_node(const std::vector<int>& counts) {
  Strings runs;
  for (auto first = counts.begin(), last = first; first != counts.end(); first = last) {
    last = std::find_if(first, counts.end(), [&](int count) { return count != *first; });
    runs.push_back(last - first == 1 ? std::to_string(*first) : strf("{}(x{})", *first, last - first));
  }
  return join(runs, ",");
}

// The agents' step has a name of its own, and takes whole nodes.
void restore_slurm_variables(Environment& variables, const Job& job, const std::vector<Rank>& ranks) {
  for (const auto* name : {"SLURM_JOB_NAME", "SLURM_CPUS_PER_TASK"}) {
    if (job.slurm_variables.contains(name)) variables[name] = job.slurm_variables.at(name);
  }
  Strings numbers;
  for (const Rank rank : ranks) numbers.push_back(std::to_string(rank));
  variables["SLURM_GTIDS"] = join(numbers, ",");
}

void add_node_variables(Start& order, const Job& job, const Launched& launch, Node node) {
  auto& variables = order.variables;
  const auto& counts = launch.ranks_per_node;
  variables = {
      {"MASTER_ADDR", job.variables.contains("MASTER_ADDR") ? job.variables.at("MASTER_ADDR") : launch.master_address},
      {"RANKWATCH_RUN_ID", job.attempt_id()}};
  set(variables, {"MASTER_PORT"}, launch.master_port);
  set(variables, {"RANKWATCH_NODE"}, node);
  set(variables, {"TORCHELASTIC_RESTART_COUNT"}, std::ssize(job.manifest.attempts));
  set(variables, {"TORCHELASTIC_MAX_RESTARTS"}, job.manifest.policy.max_restarts);
  order.defaults["PYTHONUNBUFFERED"] = "1";
  if (job.via == Via::srun)
    variables["SLURM_TASKS_PER_NODE"] = variables["SLURM_STEP_TASKS_PER_NODE"] = tasks_per_node(counts);
  if (job.dialect == Dialect::byteps || job.dialect == Dialect::ps_lite) {
    variables["DMLC_PS_ROOT_URI"] = launch.master_address;
    set(variables, {"DMLC_PS_ROOT_PORT"}, launch.master_port);
  }
  if (job.dialect == Dialect::deepspeed) {
    set(variables, {"CROSS_RANK"}, node);
    set(variables, {"CROSS_SIZE"}, std::ssize(counts));
    set(variables, {"LOCAL_SIZE"}, counts[node]);
  }
  // Frameworks take the variables below as a sign of torchrun, so other dialects must not set them.
  if (job.dialect == Dialect::deepspeed || job.dialect == Dialect::mpirun) return;
  set(variables, {"GROUP_RANK"}, node);
  set(variables, {"GROUP_WORLD_SIZE"}, std::ssize(counts));
  variables["TORCHELASTIC_USE_AGENT_STORE"] = "False";  // so rank 0 hosts the store
  for (const auto& [name, value] : Environment{{"ROLE_NAME", "default"}, {"TORCHELASTIC_RUN_ID", job.manifest.run_id}})
    variables[name] = job.variables.contains(name) ? job.variables.at(name) : value;
  order.defaults["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "1";
  if (counts[node] > 1) order.defaults["OMP_NUM_THREADS"] = "1";
}

}  // namespace

void forward_variables(Job& job, const Environment& own, const Strings& options) {
  for (const auto& [name, value] : own) {
    // A scheduler sets each node's visible GPUs, and that list must not be widened.
    // When each node's own command starts its agent, the node has its variables already, so none is forwarded.
    const bool lists_gpus = name.ends_with("_VISIBLE_DEVICES");
    // A UUID names a GPU of this machine, and would hide all those of another node.
    const bool is_only_local = lists_gpus && contains_any(value, {"GPU-", "MIG-"});
    if (is_forwarded(name) && job.via != Via::joined && !is_only_local)
      (lists_gpus ? job.defaults : job.variables)[name] = value;
  }
  for (const auto& option : options) {
    const auto equals = option.find('=');
    const auto name = option.substr(0, equals);
    if (name.empty() || contains_any(name, {" ", "\t", "\n"}))
      throw Error{strf("-x '{}' names no variable", printable(option)), "write -x NAME or -x NAME=VALUE"};
    if (equals == std::string::npos && !own.contains(name) && contains_any(name, {"*", "?", "["})) {
      // A job script names the same pattern whether or not any such variable is set.
      for (const auto& [known, value] : own) {
        if (::fnmatch(name.c_str(), known.c_str(), 0) == 0 && !known.starts_with("RANKWATCH_") &&
            !known.ends_with("_VISIBLE_DEVICES"))
          job.variables.emplace(known, value);
      }
      continue;
    }
    if (equals == std::string::npos && !own.contains(name))
      throw Error{strf("-x {}: that variable is not set", name), strf("export it, or write -x {}=VALUE", name)};
    job.variables[name] = equals == std::string::npos ? own.at(name) : option.substr(equals + 1);
  }
  std::set<std::string> names;
  for (const auto& environment : {job.variables, job.defaults}) {
    for (const auto& [name, value] : environment) {
      names.insert(name);
      // The manifest stores a value only if we forward it by default or the user wrote it out. In the manner of MPICH's
      // mpiexec (Hydra) the whole environment is forwarded, and the user has not asked to have all of that stored.
      const bool is_chosen =
          is_forwarded(name) || std::count(options.begin(), options.end(), join({name, value}, "=")) > 0;
      if (is_chosen && !looks_secret(name, value)) job.manifest.variables.emplace(name, value);
    }
  }
  job.manifest.forwarded.assign(names.begin(), names.end());
}

Start start_order(const Job& job, const Placement& placement, const Launched& launch, Node node, const Ready& ready,
                  const std::string& interface) {
  Start order{.expands_macro = job.dialect == Dialect::torchrun || job.dialect == Dialect::deepspeed,
              .has_input = passes_input(job.dialect) && node == 0 && !job.detach,
              .master_port = launch.master_port,
              .sample_interval = sample_interval(job.manifest.policy),
              .preload = job.preload,
              .reads_variables = !job.manifest.policy.hides_variables};
  for (const Rank rank : placement.ranks_on[node])
    order.ranks.push_back({rank, placement.seats[rank].block->role,
                           variables_of_rank(job, placement, rank, ready.wires_mpi), job.profiled.contains(rank)});
  if (ready.wires_mpi) {
    order.node_of_rank = placement.node_of_rank;
    for (const auto& host : job.manifest.nodes) order.hosts.push_back(host.name());
  }
  add_node_variables(order, job, launch, node);
  if (job.via == Via::srun) restore_slurm_variables(order.variables, job, placement.ranks_on[node]);
  if (interface.empty()) return order;
  order.defaults["GLOO_SOCKET_IFNAME"] = order.defaults["TP_SOCKET_IFNAME"] = interface;
  if (order.variables.contains("DMLC_PS_ROOT_URI")) order.defaults["DMLC_INTERFACE"] = interface;
  // Left to itself, NCCL takes an interface whose name begins with "ib" before any other, and that is the faster one.
  const bool has_infiniband = std::any_of(ready.addresses.begin(), ready.addresses.end(),
                                          [](const NodeAddress& one) { return one.interface.starts_with("ib"); });
  // The agent drops this default if one of NCCL's files on its node names an interface. Without the "=", NCCL would
  // take eth10 for eth1 too.
  if (placement.ranks_on.size() > 1 && !has_infiniband) order.defaults["NCCL_SOCKET_IFNAME"] = "=" + interface;
  return order;
}

}  // namespace rankwatch
