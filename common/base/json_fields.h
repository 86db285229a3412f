// Structs with RANKWATCH_FIELDS to JSON and back, whichever library parses it.
//
// Unknown members are ignored, and absent ones keep the struct's default. Empty strings, lists and optionals, and
// false, are left out, so a member of those types must default to that. A variant is its alternative plus "type": its
// kType. An enum is the name that `names_of(Enum)` gives it.
#pragma once

#include <algorithm>
#include <limits>

#include "common/base/reflection.h"

namespace rankwatch::json {

// Bytes that are not UTF-8 become U+FFFD.
void append_string(std::string& text, std::string_view value);
// What is not finite becomes null.
void append_real(std::string& text, double value);

class Writer {
 public:
  template <typename Value>
  void add(const Value& value) {
    if constexpr (Struct<Value>) {
      add_object(value, nullptr);
    } else if constexpr (kIs<Value, std::variant>) {
      std::visit([this](const auto& one) { this->add_object(one, one.kType); }, value);
    } else if constexpr (kIs<Value, std::vector>) {
      text += '[';
      for (const auto& element : value) separated().add(element);
      text += ']';
    } else if constexpr (kIs<Value, std::map>) {
      text += '{';
      for (const auto& [name, member] : value) named(name).add(member);
      text += '}';
    } else if constexpr (kIs<Value, std::optional>) {
      value ? add(*value) : static_cast<void>(text += "null");
    } else if constexpr (std::is_same_v<Value, Millis>) {
      add(value.count());
    } else if constexpr (kIs<Value, Id>) {
      add(static_cast<int>(value));
    } else if constexpr (std::is_enum_v<Value>) {
      append_string(text, names_of(value).at(static_cast<std::size_t>(value)));
    } else if constexpr (std::is_same_v<Value, bool>) {
      text += value ? "true" : "false";
    } else if constexpr (std::is_integral_v<Value>) {
      text += std::to_string(value);
    } else if constexpr (std::is_floating_point_v<Value>) {
      append_real(text, value);
    } else {
      append_string(text, value);
    }
  }

  std::string text;

 private:
  template <typename Value>
  static bool is_blank(const Value& value) {
    if constexpr (std::is_same_v<Value, bool> || kIs<Value, std::optional>) {
      return !value;
    } else if constexpr (requires { value.empty(); }) {
      return value.empty();
    } else {
      return false;
    }
  }

  template <typename Value>
  void add_object(const Value& value, const char* type) {
    text += '{';
    if (type != nullptr) named("type").add(type);
    auto name = field_names<Value>().begin();
    const auto add_field = [&](const auto& field) {
      if (!is_blank(field)) named(*name).add(field);
      ++name;
    };
    value.visit_fields([&](const auto&... fields) { (add_field(fields), ...); });
    text += '}';
  }

  Writer& separated();
  Writer& named(std::string_view name);
};

// On one line.
template <typename Value>
std::string stored(const Value& value) {
  Writer writer;
  writer.add(value);
  return std::move(writer.text);
}

// A Source is a parsed value, with `each_member(take)`, `each_element(take)`, `type()` for its member of that name,
// `is_null()` and `as<Scalar>()`. They throw where it is of another kind.
template <typename Source, typename Value>
void load(const Source& source, Value& value);

template <std::size_t Index = 0, typename Source, typename Variant>
void load_variant(const Source& source, std::string_view type, Variant& value) {
  if constexpr (Index == std::variant_size_v<Variant>) {
    throw UnknownType{"unknown type"};
  } else if (type == std::variant_alternative_t<Index, Variant>::kType) {
    load(source, value.template emplace<Index>());
  } else {
    load_variant<Index + 1>(source, type, value);
  }
}

template <typename Source, typename Value>
void load(const Source& source, Value& value) {
  // The rules add and subtract times and counts freely. This is far beyond any real one, and far from overflowing.
  constexpr std::int64_t kLargest = std::int64_t{1} << 53;
  if constexpr (Struct<Value>) {
    source.each_member([&](std::string_view key, const Source& member) {
      auto name = field_names<Value>().begin();
      const auto take = [&](auto& field) { return *name++ == key && (load(member, field), true); };
      if (!member.is_null()) value.visit_fields([&](auto&... fields) { static_cast<void>((take(fields) || ...)); });
    });
  } else if constexpr (kIs<Value, std::variant>) {
    load_variant(source, source.type(), value);
  } else if constexpr (kIs<Value, std::vector>) {
    source.each_element([&](const Source& element) { load(element, value.emplace_back()); });
  } else if constexpr (kIs<Value, std::map>) {
    source.each_member([&](std::string_view key, const Source& member) { load(member, value[std::string{key}]); });
  } else if constexpr (kIs<Value, std::optional>) {
    load(source, *(value = typename Value::value_type{}));
  } else if constexpr (std::is_same_v<Value, Millis>) {
    value = Millis{std::clamp(source.template as<std::int64_t>(), -kLargest >> 10, kLargest >> 10)};
  } else if constexpr (kIs<Value, Id>) {
    int number = 0;
    load(source, number);
    value = number;
  } else if constexpr (std::is_enum_v<Value>) {
    const auto& names = names_of(value);
    const auto found = std::find(names.begin(), names.end(), source.template as<std::string_view>());
    if (found != names.end()) value = static_cast<Value>(found - names.begin());
  } else if constexpr (std::is_same_v<Value, std::string>) {
    value = source.template as<std::string_view>();
  } else if constexpr (std::is_integral_v<Value> && std::is_signed_v<Value>) {
    const auto largest = std::min<std::int64_t>(kLargest, std::numeric_limits<Value>::max() / 2);
    value = static_cast<Value>(std::clamp(source.template as<std::int64_t>(), -largest, largest));
  } else {
    value = source.template as<Value>();
  }
}

}  // namespace rankwatch::json
