// Structs with RANKWATCH_FIELDS to JSON and back. A heavy header: include it from codec files only.
//
// Unknown members are ignored, and absent ones keep the struct's default. Empty strings, lists and optionals, and
// false, are left out, so a member of those types must default to that. A variant is its alternative plus "type": its
// kType. An enum is the name that `names_of(Enum)` gives it.
#pragma once

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/base/reflection.h"

namespace rankwatch::json {

using Json = nlohmann::json;

template <typename Value>
bool is_blank(const Value& value) {
  if constexpr (std::is_same_v<Value, bool> || kIs<Value, std::optional>) {
    return !value;
  } else if constexpr (requires { value.empty(); }) {
    return value.empty();
  } else {
    return false;
  }
}

template <typename Value>
Json store(const Value& value) {
  if constexpr (Struct<Value>) {
    auto object = Json::object();
    auto name = field_names<Value>().begin();
    const auto add = [&](const auto& field) {
      if (!is_blank(field)) object[*name] = store(field);
      ++name;
    };
    value.visit_fields([&](const auto&... fields) { (add(fields), ...); });
    return object;
  } else if constexpr (kIs<Value, std::variant>) {
    return std::visit(
        [](const auto& alternative) {
          auto object = store(alternative);
          object["type"] = std::decay_t<decltype(alternative)>::kType;
          return object;
        },
        value);
  } else if constexpr (kIs<Value, std::vector>) {
    auto array = Json::array();
    for (const auto& element : value) array.push_back(store(element));
    return array;
  } else if constexpr (kIs<Value, std::optional>) {
    return value ? store(*value) : Json{};
  } else if constexpr (std::is_same_v<Value, Millis>) {
    return value.count();
  } else if constexpr (std::is_enum_v<Value>) {
    return names_of(value).at(static_cast<std::size_t>(value));
  } else {
    return value;
  }
}

template <typename Value>
void load(const Json& source, Value& value);

template <std::size_t Index = 0, typename Variant>
void load_variant(const Json& source, const std::string& type, Variant& value) {
  if constexpr (Index == std::variant_size_v<Variant>) {
    throw UnknownType{"unknown type '" + type + "'"};
  } else if (type == std::variant_alternative_t<Index, Variant>::kType) {
    load(source, value.template emplace<Index>());
  } else {
    load_variant<Index + 1>(source, type, value);
  }
}

template <typename Value>
void load(const Json& source, Value& value) {
  if constexpr (Struct<Value>) {
    if (!source.is_object()) throw Error{"an object was expected"};
    auto name = field_names<Value>().begin();
    const auto take = [&](auto& field) {
      if (const auto found = source.find(*name++); found != source.end() && !found->is_null()) load(*found, field);
    };
    value.visit_fields([&](auto&... fields) { (take(fields), ...); });
  } else if constexpr (kIs<Value, std::variant>) {
    load_variant(source, source.at("type").get<std::string>(), value);
  } else if constexpr (kIs<Value, std::vector>) {
    for (const auto& element : source) load(element, value.emplace_back());
  } else if constexpr (kIs<Value, std::optional>) {
    load(source, *(value = typename Value::value_type{}));
  } else if constexpr (std::is_same_v<Value, Millis>) {
    value = Millis{source.get<Millis::rep>()};
  } else if constexpr (std::is_enum_v<Value>) {
    const auto& names = names_of(value);
    const auto found = std::find(names.begin(), names.end(), source.get<std::string>());
    if (found != names.end()) value = static_cast<Value>(found - names.begin());
  } else {
    source.get_to(value);
  }
}

// JSON text. Bytes that are not UTF-8 become U+FFFD.
template <typename AnyJson>
std::string text_of(const AnyJson& value, int indent = -1) {
  return value.dump(indent, ' ', false, AnyJson::error_handler_t::replace);
}

template <typename Value, typename Parse>
Value loaded(Parse parse) {
  try {
    Value value{};
    load(parse(), value);
    return value;
  } catch (const Json::exception& error) {
    throw Error{error.what()};
  }
}

// For foreign documents. Deep nesting would exhaust the stack of whatever walks them, and asking for a float as an
// integer that cannot hold it is undefined.
inline Json tamed(Json whole) {
  constexpr int kDeepest = 64;
  std::vector<std::pair<Json*, int>> left{{&whole, 0}};
  while (!left.empty()) {
    const auto [value, depth] = left.back();
    left.pop_back();
    if (depth >= kDeepest) *value = nullptr;
    if (value->is_number_float() && !(std::abs(value->get<double>()) < 2e9))
      *value = static_cast<std::int64_t>(std::fmin(std::fmax(value->get<double>(), -9e18), 9e18));
    if (!value->is_structured()) continue;
    for (auto& member : *value) left.emplace_back(&member, depth + 1);
  }
  return whole;
}

inline Json parsed(std::string_view text, bool may_throw = true) {
  return tamed(Json::parse(text, nullptr, may_throw));
}

// These throw Error.
template <typename Value>
Value from_text(std::string_view text) {
  return loaded<Value>([&] { return parsed(text); });
}

}  // namespace rankwatch::json
