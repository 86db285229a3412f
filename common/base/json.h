// JSON documents of any shape. A heavy header: include it from codec files only.
#pragma once

#include <cmath>
#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"

namespace rankwatch::json {

using Json = nlohmann::json;

// JSON text. Bytes that are not UTF-8 become U+FFFD.
template <typename AnyJson>
std::string text_of(const AnyJson& value, int indent = -1) {
  return value.dump(indent, ' ', false, AnyJson::error_handler_t::replace);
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

// For `load`.
struct DocumentSource {
  template <typename Take>
  void each_member(Take take) const {
    for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) take(key, DocumentSource{member});
  }
  template <typename Take>
  void each_element(Take take) const {
    for (const auto& element : value.get_ref<const Json::array_t&>()) take(DocumentSource{element});
  }
  [[nodiscard]] bool is_null() const { return value.is_null(); }
  template <typename Scalar>
  [[nodiscard]] Scalar as() const {
    return value.get<Scalar>();
  }

  const Json& value;
};

// Throws Error.
template <typename Value>
Value loaded(const Json& document) {
  if (document.is_discarded()) throw Error{"it is not JSON"};
  try {
    Value value{};
    load(DocumentSource{document}, value);
    return value;
  } catch (const Json::exception& error) {
    throw Error{error.what()};
  }
}

template <typename Value>
Value from_text(std::string_view text) {
  return loaded<Value>(parsed(text, false));
}

}  // namespace rankwatch::json
