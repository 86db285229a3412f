// The classes of verdicts, and how sure a verdict is. docs/verdicts.md explains them.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

namespace rankwatch {

enum class Cause {
  none,
  exception,
  crash,
  killed,
  early_exit,
  hang,
  collective_mismatch,
  straggler,
  gpu_oom,
  host_oom,
  cuda_error,
  gpu_fault,
  network,
  rendezvous,
  node_lost,
  environment,
  storage,
  preempted,
  numeric,
  unknown
};
constexpr std::array<std::string_view, 20> names_of(Cause /*unused*/) {
  return {"none",      "exception",   "crash",    "killed",     "early-exit", "hang",    "collective-mismatch",
          "straggler", "gpu-oom",     "host-oom", "cuda-error", "gpu-fault",  "network", "rendezvous",
          "node-lost", "environment", "storage",  "preempted",  "numeric",    "unknown"};
}

// `certain` is for what cannot be otherwise.
enum class Confidence { certain, likely, possible };
constexpr std::array<std::string_view, 3> names_of(Confidence /*unused*/) { return {"certain", "likely", "possible"}; }

template <typename Enum>
std::string_view name_of(Enum value) {
  return names_of(value).at(static_cast<std::size_t>(value));
}

template <typename Enum>
std::optional<Enum> named(std::string_view name) {
  const auto names = names_of(Enum{});
  const auto* found = std::find(names.begin(), names.end(), name);
  return found != names.end() ? std::optional{static_cast<Enum>(found - names.begin())} : std::nullopt;
}

// A weight says how much a piece of evidence tells about the cause. It ranks findings whose order in time is not known.
// Each constant is the least weight of its kind.
constexpr int kWeightOfStatus = 3;    // a process failed, and that is all
constexpr int kWeightOfWait = 8;      // ranks waited, and something says for whom
constexpr int kWeightOfEnding = 9;    // a process was ended from outside, or its error is vague
constexpr int kWeightOfMention = 12;  // a line mentions a known problem
constexpr int kWeightOfLogged = 18;   // an error that was printed, and may have been caught
constexpr int kWeightOfRaised = 20;   // an error with its traceback
constexpr int kWeightOfSystem = 21;   // a library or the system gives the reason behind such an error

}  // namespace rankwatch
