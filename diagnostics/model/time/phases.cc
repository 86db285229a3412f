#include "diagnostics/model/time/phases.h"

#include <algorithm>

#include "common/records/code_origin.h"
#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/knowledge/names.h"
#include "diagnostics/model/stacks/frames.h"
#include "diagnostics/model/stacks/profile_summary.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostSampledPlaces = 8192;
constexpr std::size_t kMostFramesOfPlace = 16;
constexpr std::size_t kMostSlots = 4 * kProfileSlots;

// The names of the innermost functions, and their words. An outer one, such as `train_on_dataset`, says nothing.
Strings inner_names_of(const Frames& own) {
  Strings names;
  for (std::size_t depth = 0; depth < std::min<std::size_t>(own.size(), own.size() >= 4 ? 2 : 1); ++depth) {
    names.push_back(lower_case(own[depth].function));
    for (auto& word : split(names.back(), "_")) names.push_back(std::move(word));
  }
  return names;
}

bool is_named_for_storage(const Frames& own) {
  const auto names = inner_names_of(own);
  return std::any_of(names.begin(), names.end(), [](const auto& name) { return is_listed(name, "words-of-storage"); });
}

bool is_named_for_input(const Frames& own) {
  const auto names = inner_names_of(own);
  return std::any_of(names.begin(), names.end(), [](const auto& name) { return is_listed(name, "words-of-input"); });
}

// `checkpoint` alone may be the recomputing of activations.
bool stores(const ProfileSample& sample, const Frames& own) {
  const auto saves = [](const Frame& frame) {
    const auto name = lower_case(frame.function);
    return contains_any(name, {"save", "write"}) &&
           contains_any(name, {"checkpoint", "ckpt", "model", "state", "weights"});
  };
  return any_has_trait(sample.python, FrameTrait::stores) || std::any_of(own.begin(), own.end(), saves) ||
         contains_any(sample.wchan, {"fsync", "jbd2", "writeback", "balance_dirty", "xlog", "_sync_file"}) ||
         (!sample.wchan.empty() && is_named_for_storage(own));
}

bool loads(const ProfileSample& sample, const Frames& own) {
  const auto iterates = [](const Frame& frame) {
    return is_one_of(frame.function, {"__next__", "__iter__", "__getitem__"}) ||
           (frame.is_generator && !frame.function.starts_with('<'));
  };
  if (any_has_trait(sample.python, FrameTrait::loads_data)) return true;
  if (any_has_trait(sample.python, FrameTrait::trains)) return false;
  if (std::any_of(own.begin(), own.end(), iterates)) return true;
  return !sample.wchan.empty() &&
         (any_has_trait(library_call(sample.python), FrameTrait::takes_from_queue) || is_named_for_input(own) ||
          contains_any(sample.wchan, {"folio_wait", "wait_on_page", "io_schedule", "rpc_wait", "filemap"}));
}

Phase phase_on_host(const ProfileSample& sample, const Frames& own, bool runs_python) {
  const auto wait = library_wait(sample.python, !sample.wchan.empty()).wait;
  if (sample.collects_garbage) return Phase::gc;
  if (wait == Wait::rendezvous || (runs_python && sample.python.empty())) return Phase::starting;
  if (any_has_trait(library_call(sample.python), FrameTrait::imports)) return Phase::starting;
  if (wait == Wait::point_to_point) return Phase::transfer;
  if (wait == Wait::collective || sample.in_mpi) return Phase::collective;
  if (wait == Wait::device || any_has_trait(sample.python, FrameTrait::awaits_result)) return Phase::compute;
  if (stores(sample, own)) return Phase::storage;
  if (loads(sample, own)) return Phase::input;
  return is_waiting(sample) ? Phase::collective : Phase::compute;
}

// A host only queues the work of its GPU, so the GPU says whether the rank waits for others.
SampledPlace place_of_sample(const ProfileSample& sample, bool runs_python) {
  SampledPlace place{.frames = own_frames(sample.python)};
  place.phase = phase_on_host(sample, place.frames, runs_python);
  if (sample.gpu_in_nccl && place.phase != Phase::starting)
    place.phase = *sample.gpu_in_nccl ? Phase::collective : is_waiting(place.phase) ? Phase::compute : place.phase;
  const auto call = library_call(sample.python);
  const auto named = std::find_if(call.rbegin(), call.rend(), [](const Frame& frame) {
    return !contains_any(frame.function, {"wrap", "decorate", "inner", "<"});
  });
  if (named != call.rend()) place.call = named->function;
  place.waits_for_helper = !call.empty() && has_trait(call.front(), FrameTrait::synchronizes);
  place.frames.resize(std::min(place.frames.size(), kMostFramesOfPlace));
  return place;
}

// The ranks of a large job share a few stacks, so each stack is looked at once for each way that it was sampled in.
class RoundClassifier {
 public:
  RoundClassifier(const StackTable& table, OwnPackages& packages, PlaceTable& places)
      : table_{table}, packages_{packages}, places_{places} {}

  [[nodiscard]] bool has_frames(int stack) const {
    return stack >= 0 && stack < std::ssize(table_.stacks) && !table_.stacks[stack].empty();
  }

  PlaceId id_of(const ProfileSample& flags, int stack, bool runs_python, bool is_helper) {
    const int bits = (flags.collects_garbage ? 1 : 0) + (flags.in_mpi ? 2 : 0) + (runs_python ? 4 : 0) +
                     (is_helper ? 8 : 0) + (flags.gpu_in_nccl ? (*flags.gpu_in_nccl ? 32 : 16) : 0);
    const auto [known, is_new] = known_.try_emplace({stack, bits, flags.wchan});
    if (!is_new) return known->second;
    auto sample = flags;
    for (const int index : has_frames(stack) ? table_.stacks[stack] : std::vector<int>{}) {
      if (index >= 0 && index < std::ssize(table_.frames)) sample.python.push_back(table_.frames[index]);
    }
    if (is_helper) sample.python = since_fork(sample.python);
    if (!is_helper) packages_.learn_from(sample.python);
    packages_.mark(sample.python);
    return known->second = places_.id_of(place_of_sample(sample, runs_python));
  }

 private:
  const StackTable& table_;
  OwnPackages& packages_;
  PlaceTable& places_;
  std::map<std::tuple<int, int, std::string>, PlaceId> known_;
};

RankSlots slots_of(Rank rank, const Profile& profile, std::span<const StackInTable> uses, RoundClassifier& classifier) {
  RankSlots slots{.rank = rank,
                  .first_slot = profile.first_slot,
                  .queued_share = std::clamp(
                      seconds_of(profile.queued) / seconds_of(std::ssize(profile.slots) * kProfileSlot), 0.0, 1.0),
                  .has_transfers = profile.has_transfers,
                  .child_count = profile.child_count,
                  .processors = profile.processors,
                  .idle_processors = profile.idle_processors};
  if (profile.gpu && profile.gpu->utilization_percent)
    slots.gpu_idle_share = 1 - *profile.gpu->utilization_percent / 100.0;
  const auto own = uses.first(profile.samples.size());
  const bool runs_python =
      std::any_of(own.begin(), own.end(), [&](const StackInTable& use) { return classifier.has_frames(use.stack); });
  std::vector<PlaceId> ids;
  for (const auto& sample : profile.samples) {
    ids.push_back(classifier.id_of(sample, uses[ids.size()].stack, runs_python, false));
    slots.has_kernel_events |= sample.gpu_in_nccl.has_value();
  }
  for (const int index : profile.slots)
    slots.places.push_back(index >= 0 && index < std::ssize(ids) ? ids[index] : static_cast<PlaceId>(Phase::starting));
  for (const auto& helper : profile.helpers)
    slots.helpers.emplace_back(classifier.id_of(helper, uses[ids.size() + slots.helpers.size()].stack, true, true),
                               helper.count);
  return slots;
}

}  // namespace

PlaceTable::PlaceTable() {
  for (std::size_t phase = 0; phase < kPhaseCount; ++phase) id_of({.phase = static_cast<Phase>(phase)});
}

PlaceId PlaceTable::id_of(SampledPlace place) {
  const auto flags = 2 * static_cast<Fingerprint>(place.phase) + (place.waits_for_helper ? 1 : 0);
  const auto key = fingerprint(place.call, place_of(place.frames) + flags);
  if (const auto known = ids_.find(key); known != ids_.end()) return known->second;
  if (places_.size() >= kMostSampledPlaces) return static_cast<PlaceId>(place.phase);
  places_.push_back(std::move(place));
  return ids_[key] = static_cast<PlaceId>(places_.size() - 1);
}

ClassifiedRound classify_round(Millis time, const ProfileSummary& event, OwnPackages& packages, PlaceTable& places) {
  ClassifiedRound round{.time = time, .backlogs = event.backlogs};
  RoundClassifier classifier{event.stacks.table, packages, places};
  std::span<const StackInTable> uses{event.stacks.uses};
  for (const auto& rank : event.stacks.ranks) {
    const auto& profile = rank.profile;
    if (!profile) continue;
    const auto count = profile->samples.size() + profile->helpers.size();
    if (!rank.processes.empty() || count > uses.size()) break;
    if (!profile->slots.empty() && profile->slots.size() <= kMostSlots)
      round.ranks.push_back(slots_of(rank.rank, *profile, uses, classifier));
    uses = uses.subspan(count);
  }
  return round;
}

}  // namespace rankwatch
