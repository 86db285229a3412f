#include "agent/probes/python/python_objects.h"

#include <algorithm>

namespace rankwatch {
namespace {

constexpr Address kLongestName = 4096;
constexpr Address kMostKeys = 32768;  // sys.modules of a large framework has several thousand
constexpr Address kLongestTypeName = 64;
constexpr int kMostBases = 8;

// The members of a type, in words behind its header.
constexpr int kTypeName = 1;
constexpr int kTypeSize = 2;
constexpr int kTypeFlags = 19;
constexpr int kTypeMembers = 28;
constexpr int kTypeBase = 30;
constexpr int kTypeDictOffset = 34;

constexpr std::uint64_t kInlineValues = 1U << 2U;
constexpr std::uint64_t kManagedDict = 1U << 4U;

// PyMemberDef, which describes a slot.
struct Member {
  Address name;
  int type;
  Address offset;
  int flags;
  Address doc;
};
constexpr int kObjectMember = 16;

std::string c_string_at(const Memory& memory, Address address) {
  const auto bytes = memory.bytes(address, kLongestTypeName);
  const auto name = bytes.substr(0, bytes.find('\0'));
  const auto is_plain = [](char one) { return one > ' ' && one <= '~'; };
  return std::all_of(name.begin(), name.end(), is_plain) ? name : "";
}

}  // namespace

// An object's header ends with its type. A type's name follows its header and its size.
bool PythonObjects::has_type(Address object, std::string_view name) const {
  return memory_.bytes(word(type_of(object), kTypeName), name.size() + 1) == std::string{name} + '\0';
}

std::string PythonObjects::name_of_type(Address type) const {
  return (flags_of_type(type_of(type)) & kTypeType) != 0 ? c_string_at(memory_, word(type, kTypeName)) : "";
}

std::uint64_t PythonObjects::flags_of_type(Address type) const { return word(type, kTypeFlags); }

Address PythonObjects::base_of_type(Address type) const { return word(type, kTypeBase); }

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

std::optional<int> PythonObjects::small_integer(Address object) const {
  object &= ~Address{3};
  const auto value = has_type(object, "int") ? integer(object) : std::nullopt;
  return value >= 0 && value < 1 << 30 ? std::optional{static_cast<int>(*value)} : std::nullopt;
}

// After its header, an int has a word with its sign and its number of digits, and then those, of 30 bits each.
std::optional<std::int64_t> PythonObjects::integer(Address object) const {
  const auto size = word(object, 0);
  const bool is_negative = l_.minor >= 12 ? (size & 3U) == 2 : static_cast<std::int64_t>(size) < 0;
  const auto count = l_.minor >= 12 ? size >> 3U : is_negative ? -size : size;
  if (count > 2) return std::nullopt;
  const auto digits = count == 0 ? 0 : word(object, 1);
  constexpr Address kDigit = (1U << 30U) - 1;
  const auto value = static_cast<std::int64_t>((digits & kDigit) | (count == 2 ? (digits >> 32U & kDigit) << 30U : 0));
  return is_negative ? -value : value;
}

std::vector<Address> PythonObjects::pointers_at(Address address, Address count) const {
  const auto bytes = memory_.bytes(address, count * sizeof(Address));
  std::vector<Address> pointers;
  for (Address at = 0; at + sizeof(Address) <= bytes.size(); at += sizeof(Address))
    pointers.push_back(pointer_at(bytes, at));
  return pointers;
}

std::vector<Address> PythonObjects::tuple_elements(Address tuple, Address most) const {
  return pointers_at(tuple + l_.tuple_items, std::min(length(tuple), most));
}

std::vector<Address> PythonObjects::list_elements(Address list, Address most) const {
  return pointers_at(word(list, 1), std::min(length(list), most));
}

PythonObjects::Entries PythonObjects::entries_of(Address keys, Address most) const {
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

std::vector<PythonObjects::Item> PythonObjects::items_of(Address keys, Address values, Address most) const {
  const auto [bytes, width] = entries_of(keys, most);
  const auto apart = values != 0 ? pointers_at(values, bytes.size() / width) : std::vector<Address>{};
  std::vector<Item> items;
  for (Address index = 0; index < bytes.size() / width; ++index) {
    auto item = plain_at<Item>(bytes, (index + 1) * width - sizeof(Item)).value_or(Item{});
    if (values != 0) item.value = index < apart.size() ? apart[index] : 0;
    if (item.key != 0 && item.value != 0) items.push_back(item);
  }
  return items;
}

// The instances of a class share their keys, and each has an array of values. From 3.13 that array has a header.
std::vector<PythonObjects::Item> PythonObjects::items(Address dict, Address most) const {
  if ((flags_of_type(type_of(dict)) & kDictType) == 0) return {};
  const auto values = word(dict, 3);
  if (values == 0 || l_.minor < 13) return items_of(word(dict, 2), values, most);
  const Address capacity = memory_.read<std::uint8_t>(values).value_or(0);
  return items_of(word(dict, 2), values + sizeof(Address), std::min(most, capacity));
}

// From 3.11 an instance has no dict until something asks for one. Objects/object_layout.md draws each version.
std::vector<PythonObjects::Item> PythonObjects::items_of_instance(Address object, Address most) const {
  const auto type = type_of(object);
  const auto flags = flags_of_type(type);
  if (l_.minor <= 10 || (flags & kManagedDict) == 0) {
    const auto offset = static_cast<std::int64_t>(word(type, kTypeDictOffset));
    return offset > 0 ? items(memory_.pointer(object + offset), most) : std::vector<Item>{};
  }
  const auto dict = memory_.pointer(object - (l_.free_threaded ? 1 : 3) * sizeof(Address));
  if (dict != 0 && dict % 2 == 0) return items(dict, most);
  const auto keys = memory_.pointer(type + l_.type_shared_keys);
  if (l_.minor <= 12) {
    const auto values = l_.minor == 11 ? memory_.pointer(object - 4 * sizeof(Address)) : dict + dict % 2;
    return values != 0 ? items_of(keys, values, most) : std::vector<Item>{};
  }
  if ((flags & kInlineValues) == 0) return {};
  const auto values = object + word(type, kTypeSize);
  const Address capacity = memory_.read<std::uint8_t>(values).value_or(0);
  return items_of(keys, values + sizeof(Address), std::min(most, capacity));
}

std::vector<std::pair<std::string, Address>> PythonObjects::attributes(Address object, Address most) const {
  std::vector<std::pair<std::string, Address>> found;
  for (const auto& [key, value] : items_of_instance(object, most)) found.emplace_back(text(key), value);
  auto type = type_of(object);
  for (int depth = 0; depth < kMostBases && (flags_of_type(type) & kHeapType) != 0; ++depth) {
    auto place = word(type, kTypeMembers);
    for (Address index = 0; index < most && found.size() < most; ++index, place += sizeof(Member)) {
      const auto member = memory_.read<Member>(place);
      if (!member || member->name == 0) break;
      const auto value = member->type == kObjectMember ? memory_.pointer(object + member->offset) : 0;
      if (value != 0) found.emplace_back(c_string_at(memory_, member->name), value);
    }
    type = base_of_type(type);
  }
  return found;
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
