#include "common/base/packing.h"

namespace rankwatch {
namespace {

// A shorter string gains nothing, and a longer one is a job's output.
bool is_remembered(std::string_view text) { return text.size() >= 8 && text.size() <= 512; }

}  // namespace

void Packer::add_number(std::uint64_t number) {
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  bytes += static_cast<char>(number);
}

void Packer::add_text(std::string_view text) {
  if (is_remembered(text)) {
    const auto [entry, is_new] = known_.try_emplace(text, known_.size());
    if (!is_new) return add_number(2 * entry->second + 1);
  }
  add_number(2 * text.size());
  bytes += text;
}

std::uint64_t Unpacker::number() {
  std::uint64_t value = 0;
  for (unsigned shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(rest_.front());
    rest_.remove_prefix(1);
    value |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  throw Error{"a message breaks off"};
}

std::uint64_t Unpacker::number_below(std::uint64_t limit) {
  const auto value = number();
  if (value >= limit) throw Error{"a message has a number out of its range"};
  return value;
}

std::string_view Unpacker::text() {
  const auto code = number();
  const bool is_known = code % 2 == 1;
  if (code / 2 >= (is_known ? known_.size() : rest_.size() + 1))
    throw Error{"a message has a string that is not in it"};
  if (is_known) return known_[code / 2];
  const auto text = rest_.substr(0, code / 2);
  rest_.remove_prefix(text.size());
  if (is_remembered(text)) known_.push_back(text);
  return text;
}

}  // namespace rankwatch
