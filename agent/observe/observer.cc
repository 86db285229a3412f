#include "agent/observe/observer.h"

#include <algorithm>
#include <bit>

#include "agent/observe/library_probe.h"
#include "agent/probes/gpu/ras_client.h"
#include "agent/probes/proc/inventory.h"
#include "common/records/code_origin.h"

namespace rankwatch {

namespace {

constexpr Millis kLargestDelay = 250ms;  // of an order on its way

bool has_users(const Gpus& state) {
  return std::any_of(state.gpus.begin(), state.gpus.end(), [](const Gpu& gpu) { return !gpu.ranks.empty(); });
}

}  // namespace

Observer::Observer(EventLoop& loop, Children& children, FailSoft& fail_soft, const std::string& bundle,
                   const NodeSetup& setup, ConnectProbes& connect_probes, InrankLink& inrank,
                   const std::function<LocalJob()>& job, std::function<void(Reply)> send)
    : loop_{loop},
      children_{children},
      fail_soft_{fail_soft},
      bundle_{bundle},
      setup_{setup},
      connect_probes_{connect_probes},
      inrank_{inrank},
      job_{job},
      send_{std::move(send)},
      stacks_{loop, children, fail_soft, bundle, job},
      profiles_{loop, children, fail_soft, bundle, job},
      errors_{loop, children, fail_soft, bundle, job},
      sources_{loop, fail_soft, [this](Event event) { send_(Observed{std::move(event)}); }},
      gpus_{loop, children, [this](const GpuState& state) { add_to_gpu_state(state.snapshot, &state); }} {
  inrank_.on_error = [this](Pid pid, std::uint64_t error, const Callback& release) { take_error(pid, error, release); };
}

ProgramAccess Observer::allowed(ProgramAccess access) const {
  access.reads_variables &= allows_variables_;
  return access;
}

void Observer::watch_health(Millis interval) {
  health_.emplace(loop_, children_,
                  HealthWatch::Sources{.probe = library_probe(bundle_, "gpus", setup_.rank_program()),
                                       .tool = setup_.gpu_tool(),
                                       .job = job_,
                                       .gpu_users = [this] { return inrank_.nccl.gpu_users(); }},
                  [this](Event event) {
                    if (const auto* health = std::get_if<Health>(&event)) has_gpu_users_ |= has_users(health->state);
                    send_(Observed{std::move(event)});
                  });
  health_->repeat(interval);
}

// The coordinator may close a snapshot as soon as it has the GpuState. So that is sent only when both nvidia-smi and
// NVML have answered; each of them calls this once.
void Observer::add_to_gpu_state(int snapshot, const GpuState* state) {
  const auto [entry, is_first] = gpu_states_.try_emplace(snapshot);
  if (state != nullptr) entry->second = *state;
  if (!is_first) send_(Observed{std::move(gpu_states_.extract(entry).mapped())});
}

void Observer::ask_ras(const AskRas& order) {
  const auto answer = [this, order](const std::string& text) { send_(Observed{RasAnswer{order.snapshot, text}}); };
  const auto ask = [answer, order, address = setup_.ras_address()]() -> Callback {
    return [answer, text = rankwatch::ask_ras(address, order.as_json)] { answer(text); };
  };
  fail_soft_.in_background("asking NCCL's RAS", ask, [answer](const std::string& /*why*/) { answer(""); });
}

void Observer::take(const StackRequest& request, const Callback& on_sent) {
  if (request.snapshot > 0) {
    gpus_.take(setup_.gpu_tool(), request.snapshot, request.gpu_deadline);
    const auto on_read = [this, request] { add_to_gpu_state(request.snapshot, nullptr); };
    health_ ? health_->read(request.gpu_deadline, on_read) : on_read();
    connect_probes_.try_peers(request);
    note_inventory([job = job_()] { return loaded_libraries(job); });
  }
  if (request.snapshot != kUnaskedSnapshot) own_packages_ = request.access.own_packages;
  stacks_.take(
      {request.snapshot == 0 ? Depth::poll : Depth::full, allowed({request.access.reads_variables, own_packages_})},
      [this, request, on_sent](std::vector<RankStacks> ranks) {
        add_calls_and_send({.snapshot = request.snapshot, .ranks = std::move(ranks)}, request, on_sent);
      });
}

// The recorders are asked after the stacks were taken, so that the stacks do not show our own thread at work.
void Observer::add_calls_and_send(Stacks stacks, const StackRequest& request, const Callback& on_sent) {
  bool uses_nccl = false;
  for (auto& rank : stacks.ranks) {
    rank.communicators =
        inrank_.nccl.communicators_of(rank.rank, stacks.snapshot == 0 ? NcclReader::kPollCalls : NcclReader::kAllCalls);
    uses_nccl |= inrank_.nccl.totals_of(rank.rank).has_value();
  }
  const bool needs_status = stacks.snapshot == 0 && (uses_nccl || has_gpu_users_);
  auto answer = [this, on_sent, stacks = std::move(stacks)](const RecorderReader::Recorders& recorders) mutable {
    for (auto& rank : stacks.ranks) {
      if (!recorders.contains(rank.rank)) continue;
      const auto& calls = recorders.at(rank.rank).calls;
      rank.collectives.insert(rank.collectives.begin(), calls.begin(), calls.end());
      rank.groups = recorders.at(rank.rank).groups;
    }
    auto places = SourceSender::places_in(stacks.ranks, own_packages_);
    const auto reach = stacks.snapshot == 0 ? SourceSender::kShownLines : SourceSender::kWholeFunction;
    sources_.send(std::move(places), reach, [this, on_sent, whole = std::make_shared<Stacks>(std::move(stacks))] {
      send_(Observed{std::move(*whole)});
      if (on_sent) on_sent();
    });
  };
  if (request.with_recorders && request.sites_deadline > 0ms)
    return inrank_.recorders.read_with_sites(request.sites_deadline, answer);
  if (request.with_recorders) return inrank_.recorders.read(kDumpCalls, answer);
  needs_status ? inrank_.recorders.read(kDumpStatus, answer) : answer({});
}

void Observer::take_error(Pid pid, std::uint64_t error, const Callback& release) {
  const ProbeTask task{.depth = Depth::error, .access = allowed({true, own_packages_}), .failing = pid, .error = error};
  errors_.take(task, [this, pid, release](std::vector<RankStacks> ranks) {
    if (ranks.empty() || ranks.front().variables.empty()) return release();
    std::vector<SourceSender::Place> places;
    for (const auto& frame : ranks.front().variables) {
      if (is_own_python_file(frame.file, own_packages_)) places.push_back({pid, frame.file, frame.line});
    }
    if (allows_variables_) send_(Observed{Raised{ranks.front().rank, pid, std::move(ranks.front().variables)}});
    sources_.send(std::move(places), SourceSender::kWholeFunction, release);
  });
}

void Observer::add_nccl_share(RankStacks& rank) {
  const auto totals = inrank_.nccl.totals_of(rank.rank);
  if (!rank.profile || !totals || !totals->has_kernel_events) return;
  const KernelTime now{monotonic_now(), totals->in_kernels};
  const auto before = std::exchange(kernel_times_[rank.rank], now);
  if (before.read_at == 0ms || now.read_at == before.read_at) return;
  rank.profile->nccl_share =
      std::clamp(std::chrono::duration<double>{now.total - before.total} / (now.read_at - before.read_at), 0.0, 1.0);
}

void Observer::take_profile(const TakeProfile& order) {
  // Clocks that NTP keeps agree better than a message's arrival can tell.
  const auto offset = order.wall_time - wall_clock_now();
  own_packages_ = order.access.own_packages;
  const ProbeTask task{Depth::profile, allowed(order.access), std::chrono::abs(offset) > kLargestDelay ? offset : 0ms};
  // Libraries are loaded early, and listing them costs more than a profile. So only profiles 1, 2, 4, 8... list them.
  if (std::has_single_bit(++profiles_taken_)) note_inventory([job = job_()] { return loaded_libraries(job); });
  profiles_.take(task, [this](std::vector<RankStacks> ranks) {
    for (auto& rank : ranks) {
      add_nccl_share(rank);
      if (rank.profile) inrank_.steps.add(std::exchange(rank.profile->loops, {}));
    }
    sources_.send(SourceSender::places_in(ranks, own_packages_), SourceSender::kShownLines, [] {});
    send_(Profiles{std::move(ranks)});
  });
}

void Observer::note_installed_software() {
  note_inventory([program = setup_.rank_program()] { return installed_software(program); });
}

void Observer::note_inventory(std::function<Inventory()> take) {
  if (std::exchange(noting_, true)) return;
  const auto list = [this, take = std::move(take)]() -> Callback {
    return [this, inventory = take()] {
      noting_ = false;
      if (!inventory.facts.empty() && std::exchange(inventories_[inventory.topic], inventory.facts) != inventory.facts)
        send_(Observed{inventory});
    };
  };
  fail_soft_.in_background("listing the node's software", list,
                           [this](const std::string& /*why*/) { noting_ = false; });
}

void Observer::stop() {
  stacks_.stop();
  profiles_.stop();
  errors_.stop();
  inrank_.steps.flush();
  if (health_) health_->stop();
}

}  // namespace rankwatch
