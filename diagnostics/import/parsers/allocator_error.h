// The sizes in the error with which PyTorch's allocator says that a GPU is full.
#pragma once

#include <optional>
#include <string>

namespace rankwatch {

// Sizes are in GiB. A stored line may be cut off before the later ones.
struct AllocatorError {
  double requested = 0;
  double capacity = 0;
  double free = 0;
  double held_by_others = 0;               // other processes hold at least this much
  std::optional<double> outside_of_cache;  // other processes, other libraries and the CUDA context hold this much
  std::optional<double> unused_in_cache;   // PyTorch has reserved this much, and could give it to tensors
};

// Nothing for any other line.
std::optional<AllocatorError> parse_allocator_error(const std::string& line);

}  // namespace rankwatch
