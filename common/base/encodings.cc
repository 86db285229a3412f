#include "common/base/encodings.h"

#include <utf8.h>

#include <boost/endian/conversion.hpp>
#include <iterator>

#include "common/base/error.h"

namespace rankwatch {

std::string take_utf16(std::string& bytes, bool is_little_endian) {
  const auto load = is_little_endian ? boost::endian::load_little_u16 : boost::endian::load_big_u16;
  std::u16string units;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2)
    units.push_back(load(reinterpret_cast<const unsigned char*>(&bytes[at])));
  const auto starts_pair = [](char16_t unit) { return unit >= 0xD800 && unit < 0xDC00; };
  const bool is_unfinished = !units.empty() && starts_pair(units.back());
  bytes.erase(0, 2 * (units.size() - (is_unfinished ? 1 : 0)));
  while (!units.empty() && starts_pair(units.back())) units.pop_back();
  std::string text;
  utf8::unchecked::utf16to8(units.begin(), units.end(), std::back_inserter(text));
  return text;
}

std::string as_utf8(std::string_view bytes) {
  const bool is_little_endian = bytes.starts_with("\xFF\xFE");
  if (!is_little_endian && !bytes.starts_with("\xFE\xFF"))
    return std::string{bytes.substr(bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0)};
  std::string rest{bytes.substr(2)};
  auto text = take_utf16(rest, is_little_endian);
  if (!rest.empty()) throw Error{"its UTF-16 text is cut short"};
  return text;
}

}  // namespace rankwatch
