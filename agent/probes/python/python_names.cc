#include "agent/probes/python/python_names.h"

namespace rankwatch {
namespace {

constexpr Address kMostNames = 512;
constexpr std::size_t kLongestIdentifier = 80;

}  // namespace

const std::string& PythonNames::name_at(Address name) {
  const auto [entry, is_new] = names_.try_emplace(name);
  if (is_new) entry->second = printable(shortened(objects_.text(name), kLongestIdentifier));
  return entry->second;
}

// Up to 3.10 a frame has its locals, then its cells, then its free variables, and the code has a tuple of each.
const Strings& PythonNames::local_names_of(Address code) {
  const auto [entry, is_new] = local_names_.try_emplace(code);
  const auto first = code + objects_.layout().code_local_names;
  const auto tuples = objects_.layout().minor <= 10 ? std::vector{first, first + 16, first + 8} : std::vector{first};
  for (const auto tuple : is_new ? tuples : std::vector<Address>{}) {
    for (const auto name : objects_.tuple_elements(objects_.memory().pointer(tuple), kMostNames))
      entry->second.push_back(name_at(name));
  }
  return entry->second;
}

NamedObjects PythonNames::locals_of(const FramePlace& frame, bool (*is_wanted)(std::string_view)) {
  const auto& names = local_names_of(frame.code);
  NamedObjects locals;
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (is_wanted != nullptr && !is_wanted(names[index])) continue;
    auto object = objects_.memory().pointer(frame.locals + index * sizeof(Address)) & ~Address{3};
    if (object != 0 && objects_.has_type(object, "cell")) object = objects_.word(object, 0);
    if (object != 0) locals.emplace_back(names[index], object);
  }
  return locals;
}

NamedObjects PythonNames::globals_of(const FramePlace& frame, bool (*is_wanted)(std::string_view)) {
  NamedObjects globals;
  for (const auto& [key, value] : objects_.items(frame.globals, 2 * kMostNames)) {
    if (const auto& name = name_at(key); is_wanted == nullptr || is_wanted(name)) globals.emplace_back(name, value);
  }
  return globals;
}

std::set<std::string> PythonNames::mentioned_by(const FramePlace& frame) {
  std::set<std::string> names;
  const auto tuple = objects_.memory().pointer(frame.code + objects_.layout().code_global_names);
  for (const auto name : objects_.tuple_elements(tuple, kMostNames)) names.insert(name_at(name));
  return names;
}

}  // namespace rankwatch
