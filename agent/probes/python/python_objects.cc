#include "agent/probes/python/python_objects.h"

#include <algorithm>

namespace rankwatch {
namespace {

constexpr Address kLongestName = 4096;
constexpr Address kMostKeys = 32768;  // sys.modules of a large framework has several thousand

}  // namespace

// An object's header ends with its type. A type's name follows its header and its size.
bool PythonObjects::has_type(Address object, std::string_view name) const {
  const auto type = memory_.pointer(object + l_.object_size - sizeof(Address));
  return memory_.bytes(memory_.pointer(type + l_.object_size + sizeof(Address)), name.size() + 1) ==
         std::string{name} + '\0';
}

std::string PythonObjects::text(Address object) const {
  const auto size = length(object);
  auto state = memory_.read<std::uint32_t>(object + l_.string_state).value_or(0);
  state >>= l_.free_threaded && l_.minor >= 14 ? 8U : 2U;  // past `interned`
  const unsigned width = state & 7U;
  const bool compact = (state & 8U) != 0;
  const bool ascii = (state & 16U) != 0;
  if (!compact || size > kLongestName || (width != 1 && width != 2 && width != 4)) return {};
  if (ascii) return memory_.bytes(object + l_.ascii_data, size);

  const auto data = memory_.bytes(object + l_.ascii_data + (l_.minor <= 11 ? 24 : 16), size * width);
  std::string utf8;
  for (std::size_t at = 0; at + width <= data.size(); at += width) {
    char32_t code_point = 0;
    std::memcpy(&code_point, data.data() + at, width);
    append_utf8(utf8, code_point);
  }
  return utf8;
}

// After its header, an int has a word that counts its digits, and then those.
std::optional<int> PythonObjects::small_integer(Address object) const {
  object &= ~Address{3};
  if (!has_type(object, "int")) return std::nullopt;
  const auto size = memory_.pointer(object + l_.object_size);
  const auto digits = l_.minor >= 12 && (size & 2U) == 0 ? size >> 3U : size;
  if (digits > 1) return std::nullopt;
  return digits == 0 ? 0 : memory_.read<int>(object + l_.object_size + sizeof(Address));
}

PythonObjects::Entries PythonObjects::entries_of(Address dict, Address most) const {
  const auto keys = memory_.pointer(dict + l_.object_size + 2 * sizeof(Address));
  const auto head = memory_.bytes(keys, 5 * sizeof(Address));
  if (l_.minor <= 10) {
    const auto size = pointer_at(head, 8);
    const Address index_width = size <= 0xFF ? 1 : size <= 0xFFFF ? 2 : 4;
    return {memory_.bytes(keys + 40 + size * index_width, 24 * std::min(pointer_at(head, 32), most)), 24};
  }
  const Address index_bytes = Address{1} << (plain_at<std::uint8_t>(head, 9).value_or(0) & 31U);
  const Address width = plain_at<std::uint8_t>(head, 10) == 0 ? 24 : 16;  // keys that are all strings need no hash
  return {memory_.bytes(keys + 32 + index_bytes, width * std::min(pointer_at(head, 24), most)), width};
}

std::vector<PythonObjects::Item> PythonObjects::items(Address dict, Address most) const {
  if (!has_type(dict, "dict")) return {};
  const auto [bytes, width] = entries_of(dict, most);
  std::vector<Item> items;
  for (Address end = width; end <= bytes.size(); end += width) {
    const auto item = plain_at<Item>(bytes, end - sizeof(Item));
    if (item && item->key != 0 && item->value != 0) items.push_back(*item);
  }
  return items;
}

Address PythonObjects::value_of(Address dict, std::string_view key) const {
  for (const auto& item : items(dict, kMostKeys)) {
    // Each read is a system call, so a key's length and text are read at once.
    const auto bytes = memory_.bytes(item.key, l_.ascii_data + key.size());
    if (pointer_at(bytes, l_.object_size) == key.size() && bytes.ends_with(key)) return item.value;
  }
  return 0;
}

Address PythonObjects::globals_of(Address module) const {
  return has_type(module, "module") ? memory_.pointer(module + l_.object_size) : 0;
}

}  // namespace rankwatch
