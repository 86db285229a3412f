#include "agent/probes/python/python_values.h"

#include <algorithm>

#include "agent/probes/python/python_arrays.h"
#include "common/base/strf.h"
#include "common/records/secrets.h"

namespace rankwatch {
namespace {

using ValueKind = PythonValue::Kind;

constexpr Address kLongestString = 100;
constexpr Address kLongestPath = 240;
constexpr Address kMostPrintedElements = 8;
constexpr Address kMostParts = 32;
constexpr std::size_t kMostTypeNames = 10;
constexpr Address kLongestContainer = Address{1} << 40U;

std::string python_quoted(std::string_view text) {
  const char quote = contains(text, "'") && !contains(text, "\"") ? '"' : '\'';
  std::string result{quote};
  for (const char one : text) {
    if (one == quote || one == '\\') {
      result += {'\\', one};
    } else if (one == '\n' || one == '\t' || one == '\r') {
      result += one == '\n' ? "\\n" : one == '\t' ? "\\t" : "\\r";
    } else if (static_cast<unsigned char>(one) < ' ' || one == '\x7f') {
      result += strf("\\x{:02x}", static_cast<int>(one));
    } else {
      result += one;
    }
  }
  return printable(result + quote);
}

PythonValue value_of_text(const std::string& text, Address length) {
  const bool is_path = contains(text, "/") && !contains(text, " ");
  if (is_secret_text(text)) return {ValueKind::text};
  if (length > (is_path ? kLongestPath : kLongestString)) return {ValueKind::text, "", length};
  return text.empty() && length > 0 ? PythonValue{} : PythonValue{ValueKind::text, python_quoted(text)};
}

PythonValue with_text(ValueKind kind, std::string text) {
  return text.empty() ? PythonValue{} : PythonValue{kind, std::move(text)};
}

}  // namespace

bool PythonValues::Type::is_any(Words choices) const {
  return std::any_of(names.begin(), names.end(), [&](const std::string& name) { return is_one_of(name, choices); });
}

const PythonValues::Type& PythonValues::type_of(Address object) {
  auto address = objects_.type_of(object);
  const auto [entry, is_new] = types_.try_emplace(address);
  auto& type = entry->second;
  if (!is_new) return type;
  type.flags = objects_.flags_of_type(address);
  for (std::string name; type.names.size() < kMostTypeNames && !(name = objects_.name_of_type(address)).empty();) {
    type.names.push_back(name);
    address = objects_.base_of_type(address);
  }
  return type;
}

std::vector<Address> PythonValues::elements_of(Address sequence, Address most) const {
  const auto flags = objects_.flags_of_type(objects_.type_of(sequence));
  if ((flags & kListType) != 0) return objects_.list_elements(sequence, most);
  return (flags & kTupleType) != 0 ? objects_.tuple_elements(sequence, most) : std::vector<Address>{};
}

// pathlib keeps the pieces that a path was made of. A piece that starts with a slash replaces those before it.
std::string PythonValues::path_text(Address path) const {
  std::string text;
  for (const auto& [name, pieces] : objects_.attributes(path, kMostParts)) {
    if (name != "_parts" && name != "_raw_paths") continue;
    for (const auto element : elements_of(pieces, kMostParts)) {
      const auto piece = objects_.text(element);
      text =
          piece.starts_with('/') || text.empty() ? piece : strf("{}{}{}", text, text.ends_with('/') ? "" : "/", piece);
    }
  }
  return text;
}

// The address tells which variables are the same lock. An RLock also has the thread that holds it.
std::string PythonValues::lock_text(Address lock, bool has_owner) const {
  const int owner = has_owner ? thread_of_(objects_.word(lock, 1)) : 0;
  return strf("<{} at {:#x}{}>", has_owner ? "RLock" : "lock", lock,
              owner != 0 ? strf(", held by thread {}", owner) : "");
}

PythonValue PythonValues::value_of_instance(Address object, const Type& type) const {
  if (type.is_any({"PurePath"})) {
    const auto path = path_text(object);
    return path.empty() ? PythonValue{} : value_of_text(path, path.size());
  }
  for (const auto& [name, value] : type.is_any({"Enum"}) ? objects_.attributes(object, kMostParts)
                                                         : std::vector<std::pair<std::string, Address>>{}) {
    if (name == "_name_") return {ValueKind::number, printable(type.names.front() + "." + objects_.text(value))};
  }
  const bool is_data = (type.flags & kHeapType) != 0 || type.is_any({"types.SimpleNamespace"});
  return {is_data && (type.flags & kTypeType) == 0 && !type.is_any({"module"}) ? ValueKind::instance
                                                                               : ValueKind::unread};
}

PythonValue PythonValues::own_value_of(Address object) {
  const auto& type = type_of(object);
  if (type.names.empty()) return {};
  const auto& name = type.names.front();
  const auto first_member = object + objects_.layout().object_size;
  if (name == "NoneType") return {ValueKind::number, "None"};
  if ((type.flags & kIntType) != 0) {
    const auto number = objects_.integer(object);
    if (!number) return {};
    return {ValueKind::number, name != "bool" ? std::to_string(*number) : *number != 0 ? "True" : "False"};
  }
  if (type.is_any({"float"}) || name == "numpy.float64")
    return with_text(ValueKind::number, describe_number(objects_.memory(), first_member, "float64"));
  if (type.is_any({"torch._C.TensorBase", "torch._C._TensorBase"}))
    return with_text(ValueKind::array, describe_torch_tensor(objects_, object));
  if (type.is_any({"numpy.ndarray"})) return with_text(ValueKind::array, describe_numpy_array(objects_, object));
  if (name.ends_with("ArrayImpl")) return with_text(ValueKind::array, describe_jax_array(objects_, object));
  if (name.starts_with("numpy."))
    return with_text(ValueKind::number,
                     describe_number(objects_.memory(), first_member, name.substr(name.find('.') + 1)));
  if (is_one_of(name, {"_thread.lock", "_thread.RLock"}))
    return {ValueKind::lock, lock_text(object, name == "_thread.RLock")};

  const auto length = type.is_any({"set", "frozenset"}) ? objects_.word(object, 1) : objects_.length(object);
  const auto sized = [&](ValueKind kind) {
    return length < kLongestContainer ? PythonValue{kind, "", length} : PythonValue{};
  };
  if ((type.flags & kStringType) != 0 && name == "str") return value_of_text(objects_.text(object), length);
  if ((type.flags & kDictType) != 0) return sized(ValueKind::dict);
  if ((type.flags & (kListType | kTupleType | kBytesType)) != 0 ||
      type.is_any({"set", "frozenset", "collections.deque"}))
    return sized(ValueKind::sequence);
  return value_of_instance(object, type);
}

PythonValue PythonValues::value_of(Address object) {
  auto value = own_value_of(object);
  if (value.kind != ValueKind::sequence || value.length == 0U || value.length > kMostPrintedElements) return value;
  Strings texts;
  for (const auto element : elements_of(object, kMostPrintedElements)) {
    const auto inner = own_value_of(element);
    // A list of strings may be a command line, in which a secret has only the word before it for a name.
    if (inner.kind != ValueKind::number) return value;
    texts.push_back(inner.text);
  }
  if (texts.size() != value.length) return value;
  const bool is_list = (type_of(object).flags & kListType) != 0;
  value.text = is_list ? "[" + join(texts, ", ") + "]" : "(" + join(texts, ", ") + (texts.size() == 1 ? ",)" : ")");
  return value;
}

}  // namespace rankwatch
