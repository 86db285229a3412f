// Which threads and frames `rankwatch stacks` shows.
#pragma once

#include "diagnostics/model/stacks/threads.h"

namespace rankwatch {

struct StackChoice {
  RankSet ranks;  // empty for all
  bool only_python = false;
  bool only_main_threads = false;
  bool with_idle_threads = false;  // of libraries; JSON always has them
};

inline std::vector<ThreadView> chosen_threads(const RankStacks& rank, const StackChoice& choice) {
  auto threads = threads_of(rank);
  for (auto& view : threads)
    std::erase_if(view.frames, [&](const Frame& frame) { return choice.only_python && !frame.module.empty(); });
  std::erase_if(threads, [&](const ThreadView& view) {
    return (choice.only_python && view.frames.empty()) ||
           (choice.only_main_threads && view.thread->tid != view.process->pid);
  });
  return threads;
}

}  // namespace rankwatch
