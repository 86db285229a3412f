// Lets a plain struct list its members once, for json_fields.h and packing.h to store and load.
#pragma once

// NOLINTBEGIN(bugprone-macro-parentheses)
#define RANKWATCH_FIELDS(...)                          \
  static constexpr const char* kFields = #__VA_ARGS__; \
  template <typename Visitor>                          \
  void visit_fields(Visitor&& visit) {                 \
    visit(__VA_ARGS__);                                \
  }                                                    \
  template <typename Visitor>                          \
  void visit_fields(Visitor&& visit) const {           \
    visit(__VA_ARGS__);                                \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace rankwatch {

// For std::visit.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace rankwatch
