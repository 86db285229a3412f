#include "agent/looks.h"

#include <thread>

#include "agent/probes/inventory.h"

namespace rankwatch {

Looks::Looks(EventLoop& loop, Children& children, const std::string& bundle, NodeSetup& setup, InrankLink& inrank,
             const std::function<LocalJob()>& job, std::function<void(Reply)> send)
    : loop_{loop},
      setup_{setup},
      inrank_{inrank},
      job_{job},
      send_{std::move(send)},
      stacks_{loop, children, bundle, job},
      bursts_{loop, children, bundle, job},
      gpus_{loop, children, [this](Event event) { send_(Observed{std::move(event)}); }} {}

void Looks::take(const Look& order) {
  if (order.snapshot != 0) {
    gpus_.take(setup_.gpu_tool(), order.snapshot, order.gpu_deadline);
    setup_.try_peers(order);
    note_inventory([job = job_()] { return loaded_libraries(job); });
  }
  stacks_.take(order.snapshot == 0 ? Depth::glance : Depth::full, [this, order](std::vector<RankStacks> ranks) {
    const auto answer = [this, stacks = Stacks{.snapshot = order.snapshot, .ranks = std::move(ranks)}](
                            const InrankLink::Recorders& recorders) mutable {
      for (auto& rank : stacks.ranks) {
        if (recorders.contains(rank.rank)) rank.collectives = recorders.at(rank.rank);
      }
      send_(Observed{std::move(stacks)});
    };
    if (order.with_recorders) {
      inrank_.read_recorders(answer);
    } else {
      std::function{answer}({});
    }
  });
}

void Looks::take_burst() {
  note_inventory([job = job_()] { return loaded_libraries(job); });
  bursts_.take(Depth::burst, [this](std::vector<RankStacks> ranks) { send_(Bursts{std::move(ranks)}); });
}

void Looks::note_installed_software() {
  note_inventory([program = setup_.rank_program()] { return installed_software(program); });
}

void Looks::note_inventory(std::function<Inventory()> take) {
  if (std::exchange(noting_, true)) return;
  std::thread{[this, take = std::move(take), post = loop_.poster()] {
    post([this, inventory = take()] {
      noting_ = false;
      if (!inventory.facts.empty() && std::exchange(inventories_[inventory.topic], inventory.facts) != inventory.facts)
        send_(Observed{inventory});
    });
  }}.detach();
}

void Looks::stop() {
  stacks_.stop();
  bursts_.stop();
}

}  // namespace rankwatch
