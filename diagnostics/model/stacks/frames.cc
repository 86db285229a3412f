#include "diagnostics/model/stacks/frames.h"

#include <algorithm>
#include <iterator>

#include "common/base/strf.h"
#include "common/records/code_origin.h"
#include "diagnostics/knowledge/library_calls.h"

namespace rankwatch {
namespace {

bool is_evaluation(const Frame& frame) { return frame.function.starts_with("_PyEval_EvalFrameDefault"); }

bool is_interpreter(const Frame& frame) { return starts_with_any(base_name(frame.module), {"python", "libpython"}); }

bool is_plumbing(const Frame& frame) {
  return starts_with_any(frame.function, {"_start", "__libc_start", "start_thread", "clone", "__clone",
                                          "pybind11::", "execute_native_thread_routine"});
}

void add_native(Frames& frames, const Frame& frame) {
  const bool repeats = frame.function.empty() && !frames.empty() && frames.back().module == frame.module;
  // Our library has a function of the same name in front of each of MPI's.
  const bool stands_in = contains(frame.module, "librankwatch") && contains(frame.function, "MPI_") &&
                         !frames.empty() && contains(frames.back().function, "MPI_");
  if (!repeats && !stands_in && !is_plumbing(frame)) frames.push_back(frame);
}

}  // namespace

Frames merged_frames(const ThreadStack& thread) {
  const auto entries =
      std::count_if(thread.python.begin(), thread.python.end(), [](const Frame& frame) { return frame.entry; });
  const bool lines_up = entries == std::count_if(thread.native.begin(), thread.native.end(), is_evaluation);
  Frames frames;
  auto python = thread.python.begin();
  for (const auto& frame : thread.native) {
    if (thread.python.empty() || !is_interpreter(frame)) {
      add_native(frames, frame);
    } else if (!lines_up) {
      break;
    } else if (is_evaluation(frame)) {
      while (python != thread.python.end() && !frames.emplace_back(*python++).entry) {
      }
    }
  }
  frames.insert(frames.end(), python, thread.python.end());
  while (frames.size() > 1 && frames.back().function.empty()) frames.pop_back();
  return frames;
}

Frames since_fork(Frames frames) {
  const auto fork = std::find_if(frames.begin(), frames.end(),
                                 [](const Frame& frame) { return has_trait(frame, FrameTrait::starts_child); });
  frames.erase(fork, frames.end());
  return frames;
}

Frames own_frames(const Frames& frames) {
  Frames own;
  std::copy_if(frames.begin(), frames.end(), std::back_inserter(own), is_own_code);
  return own;
}

bool is_our_handler(const Frame& frame) {
  return contains(frame.module, "librankwatch") && !contains(frame.function, "MPI_");
}

std::pair<const Frame*, const Frame*> first_difference(const Frames& ours, const Frames& theirs) {
  const auto [mine, other] =
      std::mismatch(ours.rbegin(), ours.rend(), theirs.rbegin(), theirs.rend(),
                    [](const Frame& a, const Frame& b) { return a.function == b.function && a.line == b.line; });
  return {mine != ours.rend() ? &*mine : nullptr, other != theirs.rend() ? &*other : nullptr};
}

Fingerprint place_of(const Frames& frames, bool locals) {
  Fingerprint place = 0;
  for (const auto& frame : frames)
    place = fingerprint(strf("{} {} {}", frame.function, frame.line, locals ? frame.locals : 0), place);
  return place;
}

std::string describe(const Frame& frame) {
  const auto name = shortened(printable(frame.function), 90);
  if (frame.file.empty() && frame.module == "[library]") return name.empty() ? "(a library)" : name;
  if (frame.file.empty())
    return name.empty() ? strf("({})", base_name(frame.module)) : strf("{} ({})", name, base_name(frame.module));
  return frame.line == 0 ? strf("{} ({})", name, base_name(frame.file))
                         : strf("{} ({}:{})", name, base_name(frame.file), frame.line);
}

}  // namespace rankwatch
