// Ranks, nodes and process ids are all numbers, and each has a type of its own so that one cannot be passed for
// another.
#pragma once

#include <fmt/core.h>

#include <concepts>

namespace rankwatch {

// It converts to and from int, as indices and system calls need. It neither converts to nor compares with another kind
// of id.
template <typename Kind>
class Id {
 public:
  constexpr Id() = default;
  constexpr Id(int number) : number_{number} {}
  template <typename Other>
  Id(Id<Other>) = delete;

  constexpr operator int() const { return number_; }

  constexpr Id& operator++() {
    ++number_;
    return *this;
  }

 private:
  int number_ = 0;
};

template <typename A, typename B>
concept DifferentKinds = !std::same_as<A, B>;

template <typename A, DifferentKinds<A> B>
bool operator==(Id<A>, Id<B>) = delete;
template <typename A, DifferentKinds<A> B>
bool operator<=>(Id<A>, Id<B>) = delete;

// For nlohmann::json, which finds it by its name.
template <typename Json, typename Kind>
void to_json(Json& json, Id<Kind> id) {
  json = static_cast<int>(id);
}

// A rank's number in the whole job, and not in a group or on its node.
using Rank = Id<struct RankKind>;
// An index into Manifest::nodes.
using Node = Id<struct NodeKind>;
// A process on some node.
using Pid = Id<struct PidKind>;

}  // namespace rankwatch

template <typename Kind>
struct fmt::formatter<rankwatch::Id<Kind>> {
  constexpr auto parse(format_parse_context& context) { return context.begin(); }
  auto format(rankwatch::Id<Kind> id, format_context& context) const {
    return fmt::format_to(context.out(), "{}", static_cast<int>(id));
  }
};
