#include "agent/observe/observer.h"

#include <bit>

#include "agent/observe/library_probe.h"
#include "agent/probes/gpu/ras_client.h"
#include "agent/probes/proc/inventory.h"

namespace rankwatch {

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
      gpus_{loop, children, [this](const GpuState& state) { add_to_gpu_state(state.snapshot, &state); }} {}

void Observer::watch_health(Millis interval) {
  health_.emplace(loop_, children_,
                  HealthWatch::Sources{.probe = library_probe(bundle_, "gpus", setup_.rank_program()),
                                       .tool = setup_.gpu_tool(),
                                       .job = job_,
                                       .gpu_users = [this] { return inrank_.nccl.gpu_users(); }},
                  [this](Event event) { send_(Observed{std::move(event)}); });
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
  stacks_.take(
      request.snapshot == 0 ? Depth::poll : Depth::full, [this, request, on_sent](std::vector<RankStacks> ranks) {
        const auto answer = [this, on_sent, stacks = Stacks{.snapshot = request.snapshot, .ranks = std::move(ranks)}](
                                const InrankLink::Recorders& recorders) mutable {
          for (auto& rank : stacks.ranks) {
            if (recorders.contains(rank.rank)) rank.collectives = recorders.at(rank.rank);
            rank.communicators = inrank_.nccl.communicators_of(
                rank.rank, stacks.snapshot == 0 ? NcclReader::kPollCalls : NcclReader::kAllCalls);
          }
          send_(Observed{std::move(stacks)});
          if (on_sent) on_sent();
        };
        if (request.with_recorders) {
          inrank_.read_recorders(answer);
        } else {
          std::function{answer}({});
        }
      });
}

void Observer::take_profile() {
  // Libraries are loaded early, and listing them costs more than a profile. So only profiles 1, 2, 4, 8... list them.
  if (std::has_single_bit(++profiles_taken_)) note_inventory([job = job_()] { return loaded_libraries(job); });
  profiles_.take(Depth::profile, [this](std::vector<RankStacks> ranks) { send_(Profiles{std::move(ranks)}); });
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
  if (health_) health_->stop();
}

}  // namespace rankwatch
