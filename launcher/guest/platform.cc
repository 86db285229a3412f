#include "launcher/guest/platform.h"

#include <algorithm>
#include <array>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "launcher/hosts/host_names.h"

namespace rankwatch {
namespace {

std::string short_name(const std::string& host) { return lower_case(host.substr(0, host.find('.'))); }

// "job-worker-" and 3, of "job-worker-3".
std::pair<std::string, std::optional<int>> stem_and_number(const std::string& host) {
  const auto name = short_name(host);
  const auto digits = name.find_last_not_of("0123456789") + 1;
  return {name.substr(0, digits), parse_number<int>(name.substr(digits))};
}

// Each function is for one kind of platform, and gives nothing elsewhere.
class PlaceFinder {
 public:
  explicit PlaceFinder(const CopyFacts& facts) : here_{facts} {}

  // Innermost launcher first: an allocation's variables are still there below the mpirun that runs in it.
  [[nodiscard]] CopyPlace find() const {
    for (const auto finder :
         {&PlaceFinder::torchrun_worker, &PlaceFinder::horovod, &PlaceFinder::mpi, &PlaceFinder::slurm,
          &PlaceFinder::flux, &PlaceFinder::leader_worker_set, &PlaceFinder::named_rendezvous,
          &PlaceFinder::indexed_job, &PlaceFinder::pbs, &PlaceFinder::lsf}) {
      const auto place = (this->*finder)();
      if (place && place->node >= 0 && place->node < place->copies.value_or(kMostHosts) &&
          place->copies <= static_cast<int>(kMostHosts))
        return *place;
    }
    return {};
  }

 private:
  using Result = std::optional<CopyPlace>;

  // The first of the variables that is set.
  [[nodiscard]] std::string text(Words names) const {
    for (const auto name : names) {
      if (auto value = variable_of(here_.variables, std::string{name}); !value.empty()) return value;
    }
    return {};
  }

  [[nodiscard]] std::optional<int> number(Words names) const { return parse_number<int>(text(names)); }

  // The value of the first of these options among the words, in which "_" and "-" are the same.
  static std::string option(const Strings& words, Words names) {
    for (auto word = words.begin(); word != words.end(); ++word) {
      auto name = word->substr(0, word->find('='));
      std::replace(name.begin(), name.end(), '_', '-');
      if (!is_one_of(name, names)) continue;
      return name.size() < word->size() ? word->substr(name.size() + 1) : word + 1 != words.end() ? *(word + 1) : "";
    }
    return {};
  }

  [[nodiscard]] std::string setting(Words options, Words variables) const {
    auto value = option(here_.command, options);
    return value.empty() ? text(variables) : value;
  }

  [[nodiscard]] std::string batch_job() const {
    return text({"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"});
  }

  [[nodiscard]] Result numbered(Words rank, Words size, std::string head, std::string job) const {
    if (!number(rank) || !number(size)) return std::nullopt;
    return CopyPlace{*number(rank), number(size), std::move(head), std::move(job)};
  }

  [[nodiscard]] Result torchrun_worker() const {
    if (text({"TORCHELASTIC_RUN_ID"}).empty() || text({"LOCAL_RANK"}).empty()) return std::nullopt;
    return numbered({"RANK"}, {"WORLD_SIZE"}, text({"MASTER_ADDR"}),
                    strf("torchrun {} {} {}", text({"TORCHELASTIC_RUN_ID"}), text({"MASTER_PORT"}),
                         text({"TORCHELASTIC_RESTART_COUNT"})));
  }

  // The rendezvous is where horovodrun runs, which need not be where rank 0 does.
  [[nodiscard]] Result horovod() const {
    return numbered(
        {"HOROVOD_RANK"}, {"HOROVOD_SIZE"}, "",
        strf("horovod {} {}", text({"HOROVOD_GLOO_RENDEZVOUS_ADDR"}), text({"HOROVOD_GLOO_RENDEZVOUS_PORT"})));
  }

  // No variable of MPICH's names the job, but each node's proxy is told where mpiexec listens.
  [[nodiscard]] std::string hydra_job() const {
    for (const auto& words : here_.ancestors) {
      if (auto port = option(words, {"--control-port"}); !port.empty()) return port;
    }
    return {};
  }

  [[nodiscard]] Result mpi() const {
    auto place =
        numbered({"OMPI_COMM_WORLD_RANK", "PALS_RANKID", "JSM_NAMESPACE_RANK", "PMI_RANK"},
                 {"OMPI_COMM_WORLD_SIZE", "JSM_NAMESPACE_SIZE", "PMI_SIZE"}, "",
                 strf("mpi {} {} {}", text({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PALS_APID", "PMI_JOBID"}),
                      hydra_job(), batch_job()));
    // srun and Flux give their tasks PMI's variables too, and know more.
    for (const auto& other : {slurm(), flux()}) {
      if (place && other && text({"OMPI_COMM_WORLD_RANK"}).empty() && hydra_job().empty() &&
          other->node == place->node && other->copies == place->copies)
        return other;
    }
    if (!place && number({"PALS_RANKID"}))
      return CopyPlace{*number({"PALS_RANKID"}), std::nullopt, "", "pals " + text({"PALS_APID"})};
    return place;
  }

  // A batch script has the job's variables, but is no step. A requeued job has the ids that it had before.
  [[nodiscard]] Result slurm() const {
    std::string head;
    try {
      const auto patterns = split_host_patterns(text({"SLURM_STEP_NODELIST"}));
      if (!patterns.empty()) head = expand_host_pattern(patterns.front()).front();
    } catch (const Error&) {
      head.clear();  // the head's own note then says where it is
    }
    if (number({"SLURM_STEP_NUM_TASKS"}) <= 1) return std::nullopt;
    return numbered(
        {"SLURM_PROCID"}, {"SLURM_STEP_NUM_TASKS"}, head,
        strf("slurm {}.{} {}", text({"SLURM_JOB_ID"}), text({"SLURM_STEP_ID"}), text({"SLURM_RESTART_COUNT"})));
  }

  [[nodiscard]] Result flux() const {
    return numbered({"FLUX_TASK_RANK"}, {"FLUX_JOB_SIZE", "FLUX_JOB_NNODES"}, "", "flux " + text({"FLUX_JOB_ID"}));
  }

  [[nodiscard]] Result leader_worker_set() const {
    return numbered({"LWS_WORKER_INDEX"}, {"LWS_GROUP_SIZE"}, text({"LWS_LEADER_ADDRESS"}), "lws");
  }

  // Kubeflow's variables, those that launch scripts commonly have, and the options of the command's own launcher.
  [[nodiscard]] Result named_rendezvous() const {
    const auto nodes =
        setting({"--nnodes", "--num-machines"}, {"PET_NNODES", "NNODES", "NUM_NODES", "JAX_NUM_PROCESSES"});
    auto node =
        parse_number<int>(setting({"--node-rank", "--machine-rank"}, {"PET_NODE_RANK", "NODE_RANK", "JAX_PROCESS_ID"}));
    auto [head, port] = host_and_port(setting({"--rdzv-endpoint"}, {"PET_RDZV_ENDPOINT"}));
    if (head.empty()) {
      std::tie(head, port) = host_and_port(setting({"--master-addr", "--main-process-ip"},
                                                   {"PET_MASTER_ADDR", "MASTER_ADDR", "JAX_COORDINATOR_ADDRESS"}));
      if (port.empty()) port = setting({"--master-port", "--main-process-port"}, {"PET_MASTER_PORT", "MASTER_PORT"});
    }
    const auto job = strf("rendezvous {} {} {}", port, setting({"--rdzv-id"}, {"PET_RDZV_ID"}), batch_job());
    const auto least = parse_number<int>(nodes.substr(0, nodes.find(':')));
    const auto most = parse_number<int>(nodes.substr(nodes.find(':') + 1));
    if (head.empty() || most == 1) return std::nullopt;
    // The first PyTorchJob gives each pod one rank, and only these variables.
    if (!node && !most) return numbered({"RANK"}, {"WORLD_SIZE"}, head, job);
    if (node) return CopyPlace{*node, least == most ? most : std::nullopt, head, job};
    // An elastic job's nodes have no numbers, but its pods' names end in one.
    const auto [own_stem, own_number] = stem_and_number(here_.host);
    const auto [head_stem, head_number] = stem_and_number(head);
    node = number({"JOB_COMPLETION_INDEX"});
    if (!node && own_stem == head_stem && own_number && head_number) node = *own_number - *head_number;
    if (short_name(head) == short_name(here_.host)) node = 0;
    return node ? Result{{*node, std::nullopt, head, job}} : std::nullopt;
  }

  // With a headless Service a pod is JOB-INDEX.SERVICE, which Kubernetes writes into its /etc/hosts. So is a JobSet's.
  [[nodiscard]] Result indexed_job() const {
    const auto index = number({"JOB_COMPLETION_INDEX"});
    if (!index) return std::nullopt;
    const auto own = short_name(here_.host);
    std::string domain;
    for (const auto& name : split(here_.read("/etc/hosts"), " \t\n")) {
      if (name.starts_with(own + ".")) domain = name.substr(own.size());
    }
    const auto first = stem_and_number(own).first + "0";
    return CopyPlace{*index, std::nullopt, first + domain, "indexed " + first};
  }

  // The job's script has the variables of pbsdsh's first task, so nothing says whether more copies will come.
  [[nodiscard]] Result pbs() const {
    if (!number({"PBS_NODENUM"})) return std::nullopt;
    const auto hosts = split(here_.read(text({"PBS_NODEFILE"})), " \t\r\n");
    return CopyPlace{*number({"PBS_NODENUM"}), std::nullopt, hosts.empty() ? "" : hosts.front(),
                     "pbs " + text({"PBS_JOBID"})};
  }

  // For blaunch, with one copy on each host.
  [[nodiscard]] Result lsf() const {
    Strings hosts;
    for (const auto& word : split(text({"LSB_MCPU_HOSTS", "LSB_HOSTS"}), " ")) {
      if (!parse_number<int>(word) && std::find(hosts.begin(), hosts.end(), word) == hosts.end()) hosts.push_back(word);
    }
    const auto own = std::find_if(hosts.begin(), hosts.end(),
                                  [&](const auto& host) { return short_name(host) == short_name(here_.host); });
    if (own == hosts.end() || hosts.size() < 2) return std::nullopt;
    return CopyPlace{static_cast<int>(own - hosts.begin()), std::nullopt, hosts.front(), "lsf " + text({"LSB_JOBID"})};
  }

  const CopyFacts& here_;
};

}  // namespace

CopyPlace place_of_copy(const CopyFacts& facts) { return PlaceFinder{facts}.find(); }

std::string scheduler_in(const Environment& variables) {
  for (const auto& [variable, name] : {std::pair{"SLURM_JOB_ID", "Slurm"},
                                       {"FLUX_JOB_ID", "Flux"},
                                       {"PBS_JOBID", "PBS"},
                                       {"LSB_JOBID", "LSF"},
                                       {"KUBERNETES_SERVICE_HOST", "Kubernetes"}}) {
    if (variables.contains(variable)) return name;
  }
  return {};
}

std::pair<std::string, std::string> host_and_port(const std::string& endpoint) {
  const auto colon = endpoint.rfind(':');
  const bool has_port = colon != std::string::npos && (endpoint.find(':') == colon || endpoint[colon - 1] == ']');
  return {join(split(has_port ? endpoint.substr(0, colon) : endpoint, "[]"), ""),
          has_port ? endpoint.substr(colon + 1) : ""};
}

}  // namespace rankwatch
