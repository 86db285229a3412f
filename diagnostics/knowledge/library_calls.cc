#include "diagnostics/knowledge/library_calls.h"

#include <re2/re2.h>
#include <re2/set.h>

#include <algorithm>
#include <unordered_map>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "common/records/code_origin.h"
#include "diagnostics/knowledge/table.h"
#include "diagnostics/knowledge/xids.h"

namespace rankwatch {

extern const char* const kFrames;

namespace {

constexpr std::size_t kMostRemembered = 1 << 16;

struct WaitRow {
  Wait wait = Wait::none;
  std::string call;
  std::string strip;
  bool only_asleep = false;
  bool may_be_linked = false;
};

struct FrameMeaning {
  const WaitRow* wait = nullptr;
  std::uint32_t traits = 0;
};

class FrameTable {
 public:
  FrameTable() : patterns_{RE2::Options{RE2::Latin1}, RE2::ANCHOR_START} {
    const Words keys{"file", "binary", "function", "wait", "call", "strip", "asleep", "linked", "trait"};
    read_table("frames.txt", kFrames, keys, [this](const Row& row) { add(row); });
    patterns_.Compile();
  }

  // A large job shows the same few frames millions of times, so the answers are remembered.
  FrameMeaning meaning_of(const Frame& frame) {
    const bool is_native = !frame.module.empty();
    const auto& path = is_native ? frame.module : frame.file;
    const std::hash<std::string> hash;
    if (remembered_.size() > kMostRemembered) remembered_.clear();
    const auto [entry, is_new] = remembered_.try_emplace(hash(frame.function) * 31 + hash(path) + (is_native ? 1 : 0));
    if (!is_new) return entry->second;
    std::vector<int> matches;
    patterns_.Match(strf("{}\n{}\n{}", is_native ? "binary" : "file", path, frame.function), &matches);
    std::sort(matches.begin(), matches.end());
    for (const int index : matches) {
      if (entry->second.wait == nullptr && waits_[index].wait != Wait::none) entry->second.wait = &waits_[index];
      entry->second.traits |= traits_[index];
    }
    return entry->second;
  }

 private:
  void add(const Row& row) {
    const auto* kind = row.text("binary").empty() ? "file" : "binary";
    std::string error;
    if (patterns_.Add(strf(R"((?m){}\n.*(?:{}).*\n(?:{}))", kind, row.text(kind), row.text("function")), &error) < 0)
      throw Error{error};
    waits_.push_back({.wait = row.choice<Wait>("wait", names_of(Wait{})),
                      .call = row.text("call"),
                      .strip = row.text("strip"),
                      .only_asleep = row.flag("asleep"),
                      .may_be_linked = row.flag("linked")});
    traits_.push_back(row.text("trait").empty() ? 0 : 1U << row.choice<unsigned>("trait", names_of(FrameTrait{})));
  }

  RE2::Set patterns_;
  std::vector<WaitRow> waits_;
  std::vector<std::uint32_t> traits_;
  std::unordered_map<std::size_t, FrameMeaning> remembered_;
};

FrameMeaning look_up(const Frame& frame) {
  static FrameTable table;
  return table.meaning_of(frame);
}

LibraryWait wait_in(const Frame& frame, const WaitRow& row) {
  auto call =
      row.call.empty() ? frame.function.substr(frame.function.starts_with(row.strip) ? row.strip.size() : 0) : row.call;
  if (call == "-") call.clear();
  return {row.wait, call, row.wait == Wait::point_to_point ? frame.second_argument : std::nullopt};
}

// A communication call says more than a wait for the GPU, and that says more than any other.
int precedence_of(Wait wait) {
  if (is_library_wait(wait)) return 3;
  if (wait == Wait::device) return 2;
  return wait == Wait::none ? 0 : 1;
}

}  // namespace

bool has_trait(const Frame& frame, FrameTrait trait) {
  return (look_up(frame).traits >> static_cast<unsigned>(trait) & 1U) != 0;
}

bool any_has_trait(std::span<const Frame> frames, FrameTrait trait) {
  return std::any_of(frames.begin(), frames.end(), [&](const Frame& frame) { return has_trait(frame, trait); });
}

std::span<const Frame> library_call(const Frames& frames) {
  return {frames.begin(), std::find_if(frames.begin(), frames.end(), is_own_code)};
}

LibraryWait library_wait(const Frames& frames, bool asleep) {
  const auto depth_of_call = library_call(frames).size();
  LibraryWait found;
  bool is_in_cuda = false;
  for (std::size_t depth = 0; depth < frames.size(); ++depth) {
    const auto* row = look_up(frames[depth]).wait;
    if (row == nullptr || (row->only_asleep && !asleep) || (depth >= depth_of_call && !row->may_be_linked)) continue;
    // The outermost name is the one that the user wrote, and it stays the same while the thread spins inside.
    auto outer = wait_in(frames[depth], *row);
    is_in_cuda |= outer.wait == Wait::device;
    const int gain = precedence_of(outer.wait) - precedence_of(found.wait);
    if (gain > 0 || (gain == 0 && !outer.call.empty())) found = std::move(outer);
  }
  // Without `device_id`, PyTorch makes a communicator inside its first collective.
  if (any_has_trait({frames.data(), depth_of_call}, FrameTrait::starts_nccl)) found.wait = Wait::rendezvous;
  if (found.wait == Wait::device && found.call.empty()) found.call = "CUDA";
  found.is_in_cuda = is_in_cuda;
  return found;
}

bool is_library_wait(Wait wait) {
  return wait == Wait::collective || wait == Wait::point_to_point || wait == Wait::rendezvous;
}

}  // namespace rankwatch
