// Messages on a byte stream between two of our processes on one machine: each is its length, then its bytes.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

namespace rankwatch {

inline std::string framed(std::string_view message, std::string_view rest = {}) {
  const auto length = static_cast<std::uint32_t>(message.size() + rest.size());
  std::string frame{reinterpret_cast<const char*>(&length), sizeof length};
  frame.append(message).append(rest);
  return frame;
}

class FrameReader {
 public:
  void add(std::string_view bytes) {
    buffer_.erase(0, taken_);
    taken_ = 0;
    buffer_ += bytes;
  }

  // The next whole message.
  std::optional<std::string> next() {
    std::uint32_t length = 0;
    if (buffer_.size() - taken_ < sizeof length) return std::nullopt;
    std::memcpy(&length, buffer_.data() + taken_, sizeof length);
    if (buffer_.size() - taken_ - sizeof length < length) return std::nullopt;
    taken_ += sizeof length + length;
    return buffer_.substr(taken_ - length, length);
  }

 private:
  std::string buffer_;
  std::size_t taken_ = 0;
};

}  // namespace rankwatch
