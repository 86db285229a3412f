#include "diagnostics/reports/trace.h"

#include "common/base/json_fields.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostTracedSamples = 400000;

std::string json_text(std::string_view text) {
  std::string result;
  json::append_string(result, printable(text));
  return result;
}

std::int64_t microseconds_of(Millis time) { return 1000 * std::max<std::int64_t>(time.count(), 0); }

// Ids of 0 mean the kernel's idle task to Perfetto, and a thread with its process's id is that one's main thread.
std::string track_of(const JobLayout& layout, Rank rank) {
  return strf(R"("pid":{},"tid":{})", layout.node_of(rank) + 2, rank + kMostRanks);
}

// A slice for each run of slots with the same name.
template <typename Name>
void add_slices(Strings& events, const std::string& track, const RankSlots& rank, Millis start, const char* category,
                Name name_of_place) {
  for (std::size_t first = 0, end = 0; first < rank.places.size(); first = end) {
    const auto name = name_of_place(rank.places[first]);
    while (end < rank.places.size() && name_of_place(rank.places[end]) == name) ++end;
    if (name.second.empty()) continue;
    events.push_back(strf(R"({{"name":{},"cat":"{}","ph":"X","ts":{},"dur":{},{}}})", json_text(name.second), category,
                          microseconds_of(start + static_cast<int>(first) * kProfileSlot),
                          microseconds_of(static_cast<int>(end - first) * kProfileSlot), track));
  }
}

}  // namespace

void Trace::add(const Record& record) {
  const auto* event = std::get_if<ProfileSummary>(&record.event);
  if (event == nullptr) return;
  ranks_in_rounds_ += rounds_.emplace_back(classify_round(record.time, *event, packages_, places_)).ranks.size();
  for (; rounds_.size() > 1 && ranks_in_rounds_ * kProfileSlots > kMostTracedSamples; rounds_.pop_front())
    ranks_in_rounds_ -= rounds_.front().ranks.size();
}

std::string Trace::text(const JobModel& model, const JobProfile& profile) const {
  const auto& layout = model.layout;
  Strings events{R"({"name":"process_name","ph":"M","pid":1,"args":{"name":"job"}})"};
  for (Node node = 0; node < std::ssize(model.manifest.nodes); ++node)
    events.push_back(strf(R"({{"name":"process_name","ph":"M","pid":{},"args":{{"name":{}}}}})", node + 2,
                          json_text(layout.host_of(node))));
  for (Rank rank = 0; rank < layout.world_size(); ++rank)
    events.push_back(
        strf(R"({{"name":"thread_name","ph":"M",{},"args":{{"name":"rank {}"}}}})", track_of(layout, rank), rank));
  for (const auto& span : profile.steps ? profile.steps->spans : std::vector<StepSpan>{}) {
    events.push_back(strf(R"({{"name":"step","ph":"C","ts":{},"pid":1,"args":{{"seconds":{:.6g}}}}})",
                          microseconds_of(span.until - span.length), span.step_seconds()));
  }
  const auto phase_of = [this](PlaceId id) {
    return std::pair{places_.at(id).phase, std::string{name_of(places_.at(id).phase)}};
  };
  const auto line_of = [this](PlaceId id) {
    const auto& place = places_.at(id);
    return std::pair{place.phase, place.frames.empty() ? place.call : describe(place.frames.front())};
  };
  std::map<Rank, Millis> traced_until;
  for (const auto& round : rounds_) {
    std::int64_t end = 0;
    for (const auto& rank : round.ranks) end = std::max(end, rank.first_slot + std::ssize(rank.places));
    for (const auto& rank : round.ranks) {
      // The slices of one thread must not overlap.
      const auto start = std::max(round.time - std::min<std::int64_t>(end - rank.first_slot, 1 << 20) * kProfileSlot,
                                  traced_until[rank.rank]);
      traced_until[rank.rank] = start + std::ssize(rank.places) * kProfileSlot;
      if (!layout.has(rank.rank)) continue;
      add_slices(events, track_of(layout, rank.rank), rank, start, "phase", phase_of);
      add_slices(events, track_of(layout, rank.rank), rank, start, "function", line_of);
    }
  }
  return strf("{{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n{}\n]}}\n", join(events, ",\n"));
}

}  // namespace rankwatch
