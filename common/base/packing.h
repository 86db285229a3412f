// Structs with RANKWATCH_FIELDS as compact bytes, between processes of one build: members go by their order.
//
// A number is a varint. A string that has come before in the message is its number, which makes a node's stacks small.
#pragma once

#include <bit>
#include <cstdint>
#include <set>
#include <unordered_map>

#include "common/base/reflection.h"

namespace rankwatch {

class Packer {
 public:
  template <typename Value>
  void add(const Value& value) {
    if constexpr (Struct<Value>) {
      value.visit_fields([this](const auto&... fields) { (this->add(fields), ...); });
    } else if constexpr (kIs<Value, std::variant>) {
      add_number(value.index());
      std::visit([this](const auto& alternative) { this->add(alternative); }, value);
    } else if constexpr (kIs<Value, std::optional>) {
      add_number(value ? 1 : 0);
      if (value) add(*value);
    } else if constexpr (kIs<Value, std::pair>) {
      add(value.first);
      add(value.second);
    } else if constexpr (kIs<Value, std::vector> || kIs<Value, std::map> || kIs<Value, std::set>) {
      add_number(value.size());
      for (const auto& element : value) add(element);
    } else if constexpr (std::is_same_v<Value, std::string>) {
      add_text(value);
    } else if constexpr (std::is_same_v<Value, Millis>) {
      add(value.count());
    } else if constexpr (std::is_same_v<Value, double>) {
      add_number(std::bit_cast<std::uint64_t>(value));
    } else {
      add_number(static_cast<std::uint64_t>(value));
    }
  }

  std::string bytes;

 private:
  void add_number(std::uint64_t number);
  void add_text(std::string_view text);

  std::unordered_map<std::string_view, std::size_t> known_;
};

// Throws Error for bytes that no Packer has made.
class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_{bytes} {}

  template <typename Value>
  void take(Value& value) {
    if constexpr (Struct<Value>) {
      value.visit_fields([this](auto&... fields) { (this->take(fields), ...); });
    } else if constexpr (kIs<Value, std::variant>) {
      take_alternative(value, number_below(std::variant_size_v<Value>));
    } else if constexpr (kIs<Value, std::optional>) {
      if (number_below(2) == 1) take(*(value = typename Value::value_type{}));
    } else if constexpr (kIs<Value, std::vector>) {
      for (auto left = number(); left > 0; --left) take(value.emplace_back());
    } else if constexpr (kIs<Value, std::set>) {
      std::vector<typename Value::value_type> elements;
      take(elements);
      value.insert(elements.begin(), elements.end());
    } else if constexpr (kIs<Value, std::map>) {
      for (auto left = number(); left > 0; --left) take(value[std::string{text()}]);
    } else if constexpr (std::is_same_v<Value, std::string>) {
      value = text();
    } else if constexpr (std::is_same_v<Value, Millis>) {
      value = Millis{static_cast<Millis::rep>(number())};
    } else if constexpr (std::is_same_v<Value, double>) {
      value = std::bit_cast<double>(number());
    } else if constexpr (kIs<Value, Id>) {
      value = static_cast<int>(number());
    } else if constexpr (std::is_enum_v<Value>) {
      value = static_cast<Value>(number_below(names_of(Value{}).size()));
    } else {
      value = static_cast<Value>(number());
    }
  }

 private:
  template <std::size_t Index = 0, typename Variant>
  void take_alternative(Variant& value, std::size_t index) {
    if constexpr (Index < std::variant_size_v<Variant>)
      index == Index ? take(value.template emplace<Index>()) : take_alternative<Index + 1>(value, index);
  }

  std::uint64_t number();
  std::uint64_t number_below(std::uint64_t limit);
  std::string_view text();

  std::string_view rest_;
  std::vector<std::string_view> known_;
};

template <typename Value>
std::string packed(const Value& value) {
  Packer packer;
  packer.add(value);
  return std::move(packer.bytes);
}

template <typename Value>
Value unpacked(std::string_view bytes) {
  Value value{};
  Unpacker{bytes}.take(value);
  return value;
}

}  // namespace rankwatch
