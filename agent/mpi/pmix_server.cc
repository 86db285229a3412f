#include "agent/mpi/pmix_server.h"

#include <pmix_server.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <deque>
#include <future>
#include <mutex>

#include "agent/probes/gpu/vendor_library.h"
#include "common/base/files.h"
#include "common/base/framing.h"
#include "common/base/packing.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

// The library is the node's own. The layouts and numbers of its headers are the same from version 2 to 5.
// libpmix copies what it is given.
class Infos {
 public:
  Infos& add(std::string_view key, pmix_data_type_t type, std::uint32_t number) {
    auto& value = append(key, type);
    if (type == PMIX_UINT16) {
      value.data.uint16 = number;
    } else {
      value.data.uint32 = number;
    }
    return *this;
  }

  Infos& add(std::string_view key, std::string text) {
    append(key, PMIX_STRING).data.string = texts_.emplace_back(std::move(text)).data();
    return *this;
  }

  void add(std::string_view key, Infos nested) {
    auto& kept = nested_.emplace_back(std::move(nested.entries_));
    append(key, PMIX_DATA_ARRAY).data.darray =
        &arrays_.emplace_back(pmix_data_array_t{.type = PMIX_INFO, .size = kept.size(), .array = kept.data()});
  }

  [[nodiscard]] const pmix_info_t* data() const { return entries_.data(); }
  [[nodiscard]] std::size_t size() const { return entries_.size(); }

 private:
  pmix_value_t& append(std::string_view key, pmix_data_type_t type) {
    auto& info = entries_.emplace_back();
    key.copy(info.key, PMIX_MAX_KEYLEN);
    info.value.type = type;
    return info.value;
  }

  std::vector<pmix_info_t> entries_;
  std::deque<std::string> texts_;
  std::deque<std::vector<pmix_info_t>> nested_;  // of numbers only
  std::deque<pmix_data_array_t> arrays_;
};

// Callbacks come on libpmix's thread.
std::mutex mutex;
std::map<std::string, std::deque<std::pair<pmix_modex_cbfunc_t, void*>>> fences;

void tell(const PmixNews& news) {
  const std::scoped_lock lock{mutex};
  if (!write_all(STDIN_FILENO, framed(packed(news)))) ::_exit(1);
}

int on_connected(const pmix_proc_t* proc, void* /*object*/, pmix_op_cbfunc_t /*on_done*/, void* /*state*/) {
  tell({.connected = proc->rank});
  return PMIX_OPERATION_SUCCEEDED;
}

int on_finalized(const pmix_proc_t* /*proc*/, void* /*object*/, pmix_op_cbfunc_t /*on_done*/, void* /*state*/) {
  return PMIX_OPERATION_SUCCEEDED;
}

// An abort is never answered, so the rank stays as it is until its stack has been saved.
int on_abort(const pmix_proc_t* proc, void* /*object*/, int code, const char* /*message*/, pmix_proc_t* /*aborted*/,
             std::size_t /*count*/, pmix_op_cbfunc_t /*on_done*/, void* /*state*/) {
  tell({.aborted = proc->rank, .code = code});
  return 0;
}

int on_fence(const pmix_proc_t* procs, std::size_t count, const pmix_info_t* /*options*/, std::size_t /*size*/,
             char* bytes, std::size_t length, pmix_modex_cbfunc_t on_data, void* state) {
  RankSet ranks;
  for (const auto* proc = procs; proc < procs + count; ++proc)
    ranks.insert(proc->rank <= PMIX_RANK_VALID ? static_cast<int>(proc->rank) : -1);
  if (ranks.contains(-1)) ranks.clear();
  const Gather gather{"pmix " + format_ranks(ranks, SIZE_MAX),
                      {ranks.begin(), ranks.end()},
                      bytes != nullptr ? std::string{bytes, length} : ""};
  {
    const std::scoped_lock lock{mutex};
    fences[gather.key].emplace_back(on_data, state);
  }
  tell({.gather = gather});
  return 0;
}

void end_fence(const Gathered& order) {
  std::unique_lock lock{mutex};
  auto& waiting = fences[order.key];
  if (waiting.empty()) return;
  const auto [on_data, state] = waiting.front();
  waiting.pop_front();
  lock.unlock();
  auto* bytes = new std::string{order.bytes};
  on_data(
      0, bytes->data(), bytes->size(), state, [](void* kept) { delete static_cast<std::string*>(kept); }, bytes);
}

class Server {
 public:
  explicit Server(const PmixJob& job) : job_{job}, library_{job.library.c_str(), RTLD_GLOBAL} {
    if (!library_) throw Error{library_.problem()};
    job.name.copy(self_.nspace, PMIX_MAX_NSLEN);
  }

  std::vector<Environment> start() {
    // A newer library reads more callbacks than these headers have.
    static const std::array<pmix_server_module_t, 2> callbacks{{{.client_connected = on_connected,
                                                                 .client_finalized = on_finalized,
                                                                 .abort = on_abort,
                                                                 .fence_nb = on_fence}}};
    Infos options;
    options.add(PMIX_SERVER_TMPDIR, job_.folder)
        .add(PMIX_SYSTEM_TMPDIR, job_.folder)
        .add(PMIX_HOSTNAME, job_.start.hosts.at(job_.node));
    options.add(PMIX_SERVER_NSPACE, job_.name + "-servers").add(PMIX_SERVER_RANK, PMIX_PROC_RANK, job_.node);
    check("PMIx_server_init", library_.call("PMIx_server_init", callbacks.data(), options.data(), options.size()));
    const auto facts = describe_job();
    await("PMIx_server_register_nspace", self_.nspace, static_cast<int>(job_.start.ranks.size()), facts.data(),
          facts.size());
    std::vector<Environment> environments;
    for (const auto& rank : job_.start.ranks) {
      self_.rank = rank.rank;
      await("PMIx_server_register_client", &self_, ::getuid(), ::getgid(), static_cast<void*>(nullptr));
      char** variables = nullptr;
      check("PMIx_server_setup_fork", library_.call("PMIx_server_setup_fork", &self_, &variables));
      auto& environment = environments.emplace_back();
      for (; variables != nullptr && *variables != nullptr; ++variables) {
        const std::string entry = *variables;
        environment[entry.substr(0, entry.find('='))] = entry.substr(entry.find('=') + 1);
      }
    }
    return environments;
  }

 private:
  static void check(const char* name, int status) {
    if (status != 0 && status != PMIX_OPERATION_SUCCEEDED) throw Error{strf("{} failed with {}", name, status)};
  }

  template <typename... Arguments>
  void await(const char* name, Arguments... arguments) const {
    std::promise<int> result;
    const pmix_op_cbfunc_t on_done = [](int status, void* promise) {
      static_cast<std::promise<int>*>(promise)->set_value(status);
    };
    const int status = library_.call(name, arguments..., on_done, &result);
    check(name, status == 0 ? result.get_future().get() : status);
  }

  [[nodiscard]] Infos describe_job() const {
    const auto& nodes = job_.start.node_of_rank;
    std::vector<Strings> ranks_on(job_.start.hosts.size());
    Infos facts;
    for (const auto* key : {PMIX_UNIV_SIZE, PMIX_JOB_SIZE, PMIX_MAX_PROCS}) facts.add(key, PMIX_UINT32, nodes.size());
    facts.add(PMIX_JOBID, job_.name)
        .add(PMIX_TMPDIR, job_.folder)
        .add(PMIX_NSDIR, job_.folder)
        .add(PMIX_APPNUM, PMIX_UINT32, 0);
    facts.add(PMIX_LOCAL_SIZE, PMIX_UINT32, job_.start.ranks.size()).add(PMIX_NUM_NODES, PMIX_UINT32, ranks_on.size());
    std::vector<Infos> of_ranks(nodes.size());
    for (std::size_t rank = 0; rank < nodes.size(); ++rank) {
      auto& neighbours = ranks_on.at(nodes[rank]);
      of_ranks[rank]
          .add(PMIX_RANK, PMIX_PROC_RANK, rank)
          .add(PMIX_GLOBAL_RANK, PMIX_PROC_RANK, rank)
          .add(PMIX_NODEID, PMIX_UINT32, nodes[rank]);
      of_ranks[rank]
          .add(PMIX_LOCAL_RANK, PMIX_UINT16, neighbours.size())
          .add(PMIX_NODE_RANK, PMIX_UINT16, neighbours.size());
      neighbours.push_back(std::to_string(rank));
    }
    for (const auto& rank : job_.start.ranks) of_ranks.at(rank.rank).add(PMIX_APPNUM, PMIX_UINT32, rank.role);
    Strings lists;
    for (const auto& ranks : ranks_on) lists.push_back(join(ranks, ","));
    facts.add(PMIX_LOCAL_PEERS, lists.at(job_.node)).add(PMIX_LOCALLDR, PMIX_PROC_RANK, job_.start.ranks.at(0).rank);
    facts.add(PMIX_NODE_MAP, join(job_.start.hosts, ",")).add(PMIX_PROC_MAP, join(lists, ";"));
    for (auto& one : of_ranks) facts.add(PMIX_PROC_INFO_ARRAY, std::move(one));
    return facts;
  }

  const PmixJob& job_;
  VendorLibrary library_;
  pmix_proc_t self_{};
};

}  // namespace

std::string pmix_request(const PmixOrder& order) { return framed(packed(order)); }
PmixNews decode_pmix_news(std::string_view frame) { return unpacked<PmixNews>(frame); }

void serve_pmix() {
  FrameReader frames;
  for (std::string bytes; !(bytes = read_some(STDIN_FILENO).value_or("")).empty();) {
    frames.add(bytes);
    while (const auto frame = frames.next()) {
      const auto order = unpacked<PmixOrder>(*frame);
      try {
        order.job.name.empty() ? end_fence(order.gathered) : tell({.environments = Server{order.job}.start()});
      } catch (const Error& error) {
        tell({.failure = error.what()});
      }
    }
  }
  ::_exit(0);  // libpmix's thread still runs
}

}  // namespace rankwatch
