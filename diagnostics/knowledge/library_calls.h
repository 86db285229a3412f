// What the frames of libraries say about a thread. The rows are in frames.txt.
#pragma once

#include <array>
#include <span>

#include "common/records/records.h"

namespace rankwatch {

enum class FrameTrait {
  serves,          // the rank has finished its own work, and serves the others until they have too
  polls,           // a communication library's own thread runs it, whether or not the job moves
  wakes_on_timer,  // its wake-ups say nothing of the job
  joins,           // it waits for a thread, task or child to finish
  takes_from_queue,
  awaits_loader,  // it waits for a data loader's worker
  loads_data,
  starts_child,  // the frames outside it are a forked child's copy of its parent's
  entry,         // a program starts in it
  runs_module,   // it runs the module of `python -m`
  imports,
  wraps_system_call,  // the kernel's wait channel says what it waits for
  synchronizes,       // a lock or queue of the standard library
  communicates,       // an error that passes through it is about another rank
  throws,             // PyTorch's C++ errors print it, with their own stack
  runs_backward,      // it is a thread of PyTorch's autograd, for which the main one waits
  compiles,           // the GPU's driver compiles a kernel
  starts_nccl,        // it makes a communicator, and spins until all members have come
  awaits_request,     // a server's worker waits there for its next request
  awaits_result,      // it waits for a computation that other threads run, collectives included
  works_for_loader,   // it is the main loop of a loader's worker
  stores,             // it writes a checkpoint
  trains,             // it runs a model or its optimizer
};
constexpr std::array<std::string_view, 23> names_of(FrameTrait /*unused*/) {
  return {"serves",
          "polls",
          "wakes_on_timer",
          "joins",
          "takes_from_queue",
          "awaits_loader",
          "loads_data",
          "starts_child",
          "entry",
          "runs_module",
          "imports",
          "wraps_system_call",
          "synchronizes",
          "communicates",
          "throws",
          "runs_backward",
          "compiles",
          "starts_nccl",
          "awaits_request",
          "awaits_result",
          "works_for_loader",
          "stores",
          "trains"};
}

bool has_trait(const Frame& frame, FrameTrait trait);
bool any_has_trait(std::span<const Frame> frames, FrameTrait trait);

// The library frames that the user's code has called: everything inside its innermost frame.
std::span<const Frame> library_call(const Frames& frames);

struct LibraryWait {
  Wait wait = Wait::none;
  std::string call;
  std::optional<Rank> peer;
  bool is_in_cuda = false;  // within that call, as when a collective's launch finds the queue full
};

// `frames` are merged frames. `asleep` says that the thread sleeps in a system call.
LibraryWait library_wait(const Frames& frames, bool asleep);

// Whether the call returns only when other ranks do their part.
bool is_library_wait(Wait wait);

}  // namespace rankwatch
