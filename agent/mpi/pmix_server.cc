#include "agent/mpi/pmix_server.h"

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

// The layouts and numbers of the PMIx standard's ABI, the same from version 2 to 5.
enum Type : std::uint16_t { kString = 3, kUint16 = 13, kUint32 = 14, kInfo = 24, kDataArray = 39, kProcRank = 40 };
constexpr int kDoneAtOnce = -157;
constexpr std::uint32_t kHighestRank = UINT32_MAX - 50;

struct Proc {
  std::array<char, 256> job{};
  std::uint32_t rank = 0;
};

struct Info {
  std::array<char, 512> key{};
  std::uint32_t flags = 0;
  alignas(8) Type type{};
  std::array<std::uint64_t, 3> value{};
};
static_assert(sizeof(Info) == 552);

struct DataArray {
  Type type = kInfo;
  std::size_t size = 0;
  const Info* entries = nullptr;
};

using OnDone = void (*)(int, void*);
using OnData = void (*)(int, const char*, std::size_t, void*, void (*)(void*), void*);

// libpmix copies what it is given.
class Infos {
 public:
  Infos& add(std::string_view key, Type type, std::uint64_t value) {
    auto& info = entries_.emplace_back(Info{.type = type, .value = {value}});
    key.copy(info.key.data(), info.key.size() - 1);
    return *this;
  }

  Infos& add(std::string_view key, std::string text) {
    return add(key, kString, reinterpret_cast<std::uint64_t>(texts_.emplace_back(std::move(text)).c_str()));
  }

  void add(std::string_view key, Infos nested) {
    const auto& kept = nested_.emplace_back(std::move(nested.entries_));
    add(key, kDataArray,
        reinterpret_cast<std::uint64_t>(&arrays_.emplace_back(DataArray{.size = kept.size(), .entries = kept.data()})));
  }

  [[nodiscard]] const Info* data() const { return entries_.data(); }
  [[nodiscard]] std::size_t size() const { return entries_.size(); }

 private:
  std::vector<Info> entries_;
  std::deque<std::string> texts_;
  std::deque<std::vector<Info>> nested_;  // of numbers only
  std::deque<DataArray> arrays_;
};

// Callbacks come on libpmix's thread.
std::mutex mutex;
std::map<std::string, std::deque<std::pair<OnData, void*>>> fences;

void tell(const PmixNews& news) {
  const std::scoped_lock lock{mutex};
  if (!write_all(STDIN_FILENO, framed(packed(news)))) ::_exit(1);
}

int on_connected(const Proc* proc) {
  tell({.connected = proc->rank});
  return kDoneAtOnce;
}

int on_finalized() { return kDoneAtOnce; }

// An abort is never answered, so the rank stays as it is until its stack has been saved.
int on_abort(const Proc* proc, void* /*object*/, int code) {
  tell({.aborted = proc->rank, .code = code});
  return 0;
}

int on_fence(const Proc* procs, std::size_t count, const Info* /*options*/, std::size_t /*size*/, char* bytes,
             std::size_t length, OnData on_data, void* state) {
  RankSet ranks;
  for (const auto* proc = procs; proc < procs + count; ++proc)
    ranks.insert(proc->rank <= kHighestRank ? static_cast<int>(proc->rank) : -1);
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
    job.name.copy(self_.job.data(), self_.job.size() - 1);
  }

  std::vector<Environment> start() {
    static const std::array<void*, 64> callbacks{reinterpret_cast<void*>(on_connected),
                                                 reinterpret_cast<void*>(on_finalized),
                                                 reinterpret_cast<void*>(on_abort), reinterpret_cast<void*>(on_fence)};
    Infos options;
    options.add("pmix.srvr.tmpdir", job_.folder)
        .add("pmix.sys.tmpdir", job_.folder)
        .add("pmix.hname", job_.start.hosts.at(job_.node));
    options.add("pmix.srv.nspace", job_.name + "-servers").add("pmix.srv.rank", kProcRank, job_.node);
    check("PMIx_server_init", library_.call("PMIx_server_init", callbacks.data(), options.data(), options.size()));
    const auto facts = describe_job();
    await("PMIx_server_register_nspace", self_.job.data(), static_cast<int>(job_.start.ranks.size()), facts.data(),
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
    if (status != 0 && status != kDoneAtOnce) throw Error{strf("{} failed with {}", name, status)};
  }

  template <typename... Arguments>
  void await(const char* name, Arguments... arguments) const {
    std::promise<int> result;
    const OnDone on_done = [](int status, void* promise) {
      static_cast<std::promise<int>*>(promise)->set_value(status);
    };
    const int status = library_.call(name, arguments..., on_done, &result);
    check(name, status == 0 ? result.get_future().get() : status);
  }

  [[nodiscard]] Infos describe_job() const {
    const auto& nodes = job_.start.node_of_rank;
    std::vector<Strings> ranks_on(job_.start.hosts.size());
    Infos facts;
    for (const auto* key : {"pmix.univ.size", "pmix.job.size", "pmix.max.size"}) facts.add(key, kUint32, nodes.size());
    facts.add("pmix.jobid", job_.name)
        .add("pmix.tmpdir", job_.folder)
        .add("pmix.nsdir", job_.folder)
        .add("pmix.appnum", kUint32, 0);
    facts.add("pmix.local.size", kUint32, job_.start.ranks.size()).add("pmix.num.nodes", kUint32, ranks_on.size());
    std::vector<Infos> of_ranks(nodes.size());
    for (std::size_t rank = 0; rank < nodes.size(); ++rank) {
      auto& neighbours = ranks_on.at(nodes[rank]);
      of_ranks[rank]
          .add("pmix.rank", kProcRank, rank)
          .add("pmix.grank", kProcRank, rank)
          .add("pmix.nodeid", kUint32, nodes[rank]);
      of_ranks[rank].add("pmix.lrank", kUint16, neighbours.size()).add("pmix.nrank", kUint16, neighbours.size());
      neighbours.push_back(std::to_string(rank));
    }
    for (const auto& rank : job_.start.ranks) of_ranks.at(rank.rank).add("pmix.appnum", kUint32, rank.role);
    Strings lists;
    for (const auto& ranks : ranks_on) lists.push_back(join(ranks, ","));
    facts.add("pmix.lpeers", lists.at(job_.node)).add("pmix.lldr", kProcRank, job_.start.ranks.at(0).rank);
    facts.add("pmix.nmap", join(job_.start.hosts, ",")).add("pmix.pmap", join(lists, ";"));
    for (auto& one : of_ranks) facts.add("pmix.pdata", std::move(one));
    return facts;
  }

  const PmixJob& job_;
  VendorLibrary library_;
  Proc self_;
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
