#include "common/base/json_fields.h"

#include "common/base/json.h"

namespace rankwatch::json {

void append_string(std::string& text, std::string_view value) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::all_of(value.begin(), value.end(), is_plain)) {
    text.append(1, '"').append(value) += '"';
  } else {
    text += text_of(Json(value));
  }
}

void append_real(std::string& text, double value) { text += text_of(Json(value)); }

Writer& Writer::separated() {
  if (text.back() != '{' && text.back() != '[') text += ',';
  return *this;
}

Writer& Writer::named(std::string_view name) {
  append_string(separated().text, name);
  text += ':';
  return *this;
}

}  // namespace rankwatch::json
