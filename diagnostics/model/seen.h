// Where and when something was observed.
#pragma once

#include "common/records/records.h"

namespace rankwatch {

// Names a record by what stays the same when a run's records are thinned out.
struct Citation {
  std::string_view type;
  Millis time{};
  std::optional<Node> node;
  std::optional<LogPlace> line;  // for a record that was made of text
};

// What the model's parts are told about a record, besides its event.
struct Origin {
  Millis time{};
  Node node = 0;  // the first node for a record of the whole job
};

template <typename Event>
struct Seen {
  Millis time{};
  Node node = 0;
  Event event;
};

template <typename Event>
Citation cite(const Seen<Event>& seen) {
  return {Event::kType, seen.time, seen.node};
}

template <typename Event>
Citation cite_line(const Event& event) {
  return {.type = Event::kType, .time = event.place.time.value_or(Millis{}), .line = event.place};
}

// The most that the model keeps of what may recur for as long as a job runs.
constexpr std::size_t kMostOfAKind = 4096;

// When the list is full, the earliest and the latest items stay.
template <typename Item>
void add_bounded(std::vector<Item>& items, Item item, std::size_t most = kMostOfAKind) {
  if (items.size() >= most) items.erase(items.begin() + most / 4, items.begin() + most / 2);
  items.push_back(std::move(item));
}

}  // namespace rankwatch
