// Another process's memory, through an open /proc/PID/mem. It may change or go away between any two reads.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>

#include "common/base/files.h"

namespace rankwatch {

using Address = std::uint64_t;

// Nothing if the bytes end before it does.
template <typename Plain>
std::optional<Plain> plain_at(std::string_view bytes, Address offset) {
  if (offset > bytes.size() || bytes.size() - offset < sizeof(Plain)) return std::nullopt;
  Plain value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

inline Address pointer_at(std::string_view bytes, Address offset) {
  return plain_at<Address>(bytes, offset).value_or(0);
}

class Memory {
 public:
  explicit Memory(int fd) : fd_{fd} {}

  [[nodiscard]] std::string bytes(Address address, std::size_t length) const { return read_at(fd_, address, length); }

  template <typename Plain>
  [[nodiscard]] std::optional<Plain> read(Address address) const {
    return plain_at<Plain>(bytes(address, sizeof(Plain)), 0);
  }

  // 0 where it cannot be read.
  [[nodiscard]] Address pointer(Address address) const { return read<Address>(address).value_or(0); }

 private:
  int fd_;
};

}  // namespace rankwatch
