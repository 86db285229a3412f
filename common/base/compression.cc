#include "common/base/compression.h"

#include <lz4.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <utility>

#include "common/base/error.h"

namespace rankwatch {
namespace {

using PlainSize = std::uint32_t;  // comes first, and is 0 if the message follows as it is

constexpr std::size_t kLeastCompressed = 4 << 10;
constexpr std::size_t kMostCompressed = 256 << 20;
constexpr std::size_t kBestRatio = 255;

}  // namespace

void append_compressed(std::string& bytes, std::string_view message) {
  const bool is_tried = message.size() >= kLeastCompressed && message.size() <= kMostCompressed;
  const auto room = is_tried ? static_cast<int>(message.size() / 2) : 0;  // LZ4 gives up once it has used this
  const auto buffer = std::make_unique_for_overwrite<char[]>(room);
  const int size =
      is_tried ? LZ4_compress_default(message.data(), buffer.get(), static_cast<int>(message.size()), room) : 0;
  const PlainSize plain_size = size > 0 ? message.size() : 0;
  bytes.append(reinterpret_cast<const char*>(&plain_size), sizeof plain_size);
  bytes += size > 0 ? std::string_view{buffer.get(), static_cast<std::size_t>(size)} : message;
}

std::string expanded(std::string_view bytes) {
  constexpr auto kDamaged = "a compressed message is damaged";
  PlainSize plain_size = 0;
  if (bytes.size() < sizeof plain_size) throw Error{kDamaged};
  std::memcpy(&plain_size, bytes.data(), sizeof plain_size);
  bytes.remove_prefix(sizeof plain_size);
  if (plain_size == 0) return std::string{bytes};
  std::string message(std::min<std::size_t>({plain_size, bytes.size() * kBestRatio, kMostCompressed}), '\0');
  const int size = LZ4_decompress_safe(bytes.data(), message.data(), static_cast<int>(bytes.size()),
                                       static_cast<int>(message.size()));
  if (std::cmp_not_equal(size, plain_size)) throw Error{kDamaged};
  return message;
}

}  // namespace rankwatch
