#include "agent/mpi/wire_up.h"

#include <thread>

#include "agent/core/scratch.h"
#include "agent/mpi/pmix_server.h"
#include "agent/observe/library_probe.h"
#include "common/base/error.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr Millis kPmixDeadline = 30s;

// Our server hands the ranks' addresses round in MPI_Init's fence, and cannot fetch one later from another node. These
// are Open MPI's defaults, which a large site may have changed. Returns whether the rank's variables said otherwise.
bool exchange_addresses_at_start(Environment& environment) {
  const auto is_on = [](const std::string& value) { return !is_one_of(lower_case(value), {"0", "false", "no", "f"}); };
  bool has_changed = false;
  for (const auto& [name, value] :
       Environment{{"OMPI_MCA_pmix_base_async_modex", "0"}, {"OMPI_MCA_pmix_base_collect_data", "1"}}) {
    has_changed |= environment.contains(name) && is_on(environment[name]) != is_on(value);
    environment[name] = value;
  }
  return has_changed;
}

}  // namespace

void WireUp::prepare(const MpiPlan& plan, const Start& order, std::vector<RankProgram> ranks,
                     std::function<void(const std::vector<RankProgram>&)> start) {
  ranks_ = std::move(ranks);
  start_ = std::move(start);
  if (plan.offers_pmi1) {
    pmi1_.emplace(loop_, order,
                  MpiHandlers{handlers_.send, [this](Rank rank) { connected_.insert(rank); }, handlers_.on_abort});
    for (std::size_t local = 0; local < ranks_.size(); ++local) {
      const int socket = their_sockets_.emplace_back(pmi1_->connect(order.ranks[local])).get();
      ranks_[local].program.inherited = {socket};
      ranks_[local].program.environment["PMI_FD"] = std::to_string(socket);
    }
  }
  if (plan.pmix_library.empty()) return start_ranks();
  needs_pmix_ = plan.needs_pmix;
  try {
    start_pmix(plan, order);
  } catch (const Error& error) {
    go_on_without_pmix(error.what());
  }
}

void WireUp::start_pmix(const MpiPlan& plan, const Start& order) {
  auto program = ranks_.front().program;
  // libpmix's plugins and dependencies are likely to be in its own folder.
  auto& folders = program.environment["LD_LIBRARY_PATH"];
  folders = plan.pmix_library.substr(0, plan.pmix_library.rfind('/')) + ":" + folders;
  std::erase_if(program.environment, [](const auto& entry) {
    return starts_with_any(entry.first, {"RANKWATCH_", "PMIX_NAMESPACE", "PMIX_RANK", "PMIX_SERVER_"});
  });
  // libpmix's shared memory would pass for the job's own, and no program needs the hardware's topology from libpmix.
  program.environment.insert({{"PMIX_MCA_gds", "hash"},
                              {"HWLOC_PLUGINS_PATH", ""},
                              {"HWLOC_COMPONENTS", "-pci,-gl,-opencl,-cuda,-nvml,-linuxio"}});
  pmix_.emplace(loop_, children_, library_probe(bundle_, "pmix", program));
  pmix_->start(
      {}, [this](const std::string& frame) { hear(frame); }, [this] { go_on_without_pmix("it died"); });
  pmix_->send(pmix_request({.job = {plan.pmix_library, make_scratch(bootstrap_, Scratch::memory),
                                    "rankwatch-" + bootstrap_.run_id, bootstrap_.node, order}}));
  deadline_ = loop_.after(kPmixDeadline,
                          [this] { go_on_without_pmix("it did not start in " + format_duration(kPmixDeadline)); });
}

void WireUp::go_on_without_pmix(const std::string& why) {
  if (pmix_) pmix_->stop();
  if (!start_) {
    if (!connected_.empty())
      handlers_.send(Observed{Warning{"the PMIx server has gone, and MPI_Finalize may fail: " + why}});
  } else if (needs_pmix_) {
    deadline_.reset();
    start_ = nullptr;
    handlers_.send(Observed{StartFailed{.what = "the PMIx server failed: " + why,
                                        .hint = "put the libpmix of the job's Open MPI first in LD_LIBRARY_PATH"}});
  } else {
    start_ranks();
  }
}

void WireUp::hear(const std::string& frame) {
  const auto news = decode_pmix_news(frame);
  if (news.gather) handlers_.send(*news.gather);
  if (news.connected) connected_.insert(*news.connected);
  if (news.aborted) handlers_.on_abort(*news.aborted, news.code);
  if (!news.failure.empty()) go_on_without_pmix(news.failure);
  if (!start_ || news.environments.size() != ranks_.size()) return;
  const auto folder = make_scratch(bootstrap_, Scratch::memory);
  for (std::size_t local = 0; local < ranks_.size(); ++local) {
    auto& environment = ranks_[local].program.environment;
    for (const auto& [name, value] : news.environments[local]) environment[name] = value;
    if (exchange_addresses_at_start(environment) && ranks_[local].rank == 0)
      handlers_.send(
          Observed{Warning{"pmix_base_async_modex and pmix_base_collect_data have no effect: the ranks exchange all "
                           "addresses in MPI_Init. `mpirun OPTIONS rankwatch watch -- PROGRAM` keeps them"}});
    // Without the first variable, Open MPI 4 takes each rank for a job of its own. mpirun would set the others.
    environment.insert(
        {{"OMPI_MCA_schizo", "^orte"},
         {"OMPI_MCA_btl_vader_backing_directory", folder},
         {"OMPI_MCA_btl_sm_backing_directory", folder},
         {"OMPI_MCA_orte_tmpdir_base", folder},
         {"OMPI_MCA_mpi_oversubscribe", ranks_.size() > std::thread::hardware_concurrency() ? "1" : "0"}});
  }
  start_ranks();
}

void WireUp::start_ranks() {
  deadline_.reset();
  std::exchange(start_, nullptr)(std::exchange(ranks_, {}));
  their_sockets_.clear();
}

void WireUp::on(const Gathered& order) {
  if (pmi1_) pmi1_->on(order);
  if (pmix_ && pmix_->is_started()) pmix_->send(pmix_request({.gathered = order}));
}

void WireUp::stop() {
  deadline_.reset();
  start_ = nullptr;
  if (pmix_) pmix_->stop();
}

}  // namespace rankwatch
