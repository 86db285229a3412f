#include "launcher/coordinator/kept_replies.h"

#include <algorithm>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

std::optional<Millis> time_of(const Reply& reply) {
  if (const auto* observed = std::get_if<Observed>(&reply)) return observed->noted_at;
  if (const auto* output = std::get_if<Output>(&reply)) return output->noted_at;
  return std::nullopt;
}

// Whether it means anything to a coordinator that has not asked for it. The agent repeats its open MPI exchanges.
bool is_still_of_use(const Reply& reply) {
  return std::visit(Overloaded{[](const Observed& observed) {
                                 const auto* stacks = std::get_if<Stacks>(&observed.event);
                                 return stacks != nullptr ? stacks->snapshot != 0
                                                          : !std::holds_alternative<Counters>(observed.event);
                               },
                               [](const Shaped& shaped) { return shaped.is_final; }, [](const Output&) { return true; },
                               [](const NsysPiece&) { return true; }, [](const TakenOver&) { return true; },
                               [](const auto&) { return false; }},
                    reply);
}

}  // namespace

void KeptReplies::add(Node node, Reply reply) {
  auto& held = nodes_[node];
  if (const auto* greeting = std::get_if<TakenOver>(&reply)) held.clock_offset = monotonic_now() - greeting->now;
  if (time_of(reply) == 0ms) {
    held.notes.push_back(std::move(reply));
  } else if (held.clock_offset || is_still_of_use(reply)) {
    held.replies.push_back(std::move(reply));
  }
  const auto is_settled = [](const Held& one) { return one.clock_offset || !one.notes.empty(); };
  if (!handing_on_ && (has_begun_ ? is_settled(held) : std::all_of(nodes_.begin(), nodes_.end(), is_settled)))
    handing_on_ = loop_.after(0ms, [this] { hand_on(); });
}

void KeptReplies::hand_on() {
  handing_on_.reset();
  has_begun_ = true;
  const auto now = monotonic_now();
  std::deque<Item> items;
  std::vector<Callback> acknowledgements;
  for (Node node = 0; node < std::ssize(nodes_); ++node) {
    auto& held = nodes_[node];
    if (held.clock_offset) {
      // A node's replies keep their order, whatever their times say.
      Millis age = Millis::max();
      for (auto& reply : std::exchange(held.replies, {})) {
        const auto time = time_of(reply);
        age = std::clamp(time ? now - *time - *held.clock_offset : 0ms, 0ms, age);
        items.push_back({age, node, std::move(reply)});
      }
      for (auto& one : std::exchange(held.acknowledgements, {})) acknowledgements.push_back(std::move(one));
      held.is_handed_on = true;
    }
    for (auto& note : std::exchange(held.notes, {})) items.push_back({0ms, node, std::move(note)});
  }
  std::stable_sort(items.begin(), items.end(), [](const Item& a, const Item& b) { return a.age > b.age; });
  on_batch_(std::move(items));
  for (const auto& acknowledge : acknowledgements) acknowledge();
}

std::optional<std::string> why_none_was_reached(const std::deque<KeptReplies::Item>& items, const JobLayout& layout) {
  std::string why;
  for (const auto& item : items) {
    const auto* observed = std::get_if<Observed>(&item.reply);
    if (observed == nullptr || std::holds_alternative<NodeLost>(observed->event)) return std::nullopt;
    if (const auto* warning = std::get_if<Warning>(&observed->event); warning != nullptr && why.empty())
      why = strf("{}: {}", layout.host_of(item.node), warning->text);
  }
  return strf("no node answers, so the job is as it was. {}", why);
}

}  // namespace rankwatch
