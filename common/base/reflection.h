// What the codecs of structs with RANKWATCH_FIELDS share.
#pragma once

#include <map>
#include <optional>
#include <variant>
#include <vector>

#include "common/base/duration.h"
#include "common/base/error.h"
#include "common/base/ids.h"
#include "common/base/text.h"

namespace rankwatch {

template <typename Value, template <typename...> class Template>
inline constexpr bool kIs = false;
template <template <typename...> class Template, typename... Arguments>
inline constexpr bool kIs<Template<Arguments...>, Template> = true;

template <typename Value>
concept Struct = requires {
  Value::kFields;
};

template <Struct Value>
const Strings& field_names() {
  static const Strings names = split(Value::kFields, ", ");
  return names;
}

// Thrown for a variant's "type" that this release does not know.
struct UnknownType : Error {
  using Error::Error;
};

}  // namespace rankwatch
