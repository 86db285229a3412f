#include "launcher/hosts/host_names.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

void check_length(std::size_t length, std::string_view pattern) {
  constexpr std::size_t kLongestName = 255;
  if (length > kLongestName)
    throw Error{strf("{} makes a name of over {} bytes", shortened(printable(pattern), 80), kLongestName)};
}

Strings expand_ranges(std::string_view ranges, std::string_view pattern) {
  Strings numbers;
  for (const auto& range : split(ranges, ",")) {
    const auto dash = range.find('-');
    const auto low_text = range.substr(0, dash);
    const auto low = parse_number<std::uint32_t>(low_text);
    const auto high = dash == std::string::npos ? low : parse_number<std::uint32_t>(range.substr(dash + 1));
    if (!low || !high) throw Error{strf("'{}' in {} is not a range of numbers", range, pattern)};
    check_length(low_text.size(), pattern);
    if (*low > *high) throw Error{strf("the range {} in {} is reversed", range, pattern)};
    if (*high - *low + numbers.size() >= kMostHosts) throw Error{strf("{} makes over {} hosts", pattern, kMostHosts)};
    for (std::uint64_t number = *low; number <= *high; ++number)
      numbers.push_back(strf("{:0{}}", number, low_text.size()));
  }
  if (numbers.empty()) throw Error{strf("{} has an empty range", pattern)};
  return numbers;
}

}  // namespace

void check_name(std::string_view name, std::string_view kind) {
  if (name.empty()) throw Error{strf("a {} name is missing", kind)};
  if (name.front() == '-') throw Error{strf("the {} name '{}' starts with '-'", kind, printable(name))};
  const auto is_allowed = [&](unsigned char c) {
    return std::isalnum(c) != 0 || contains(kind == "user" ? "._-@\\$" : "._-:%", std::string(1, static_cast<char>(c)));
  };
  if (!std::all_of(name.begin(), name.end(), is_allowed)) {
    throw Error{strf("'{}' is not a {} name", shortened(printable(name), 80), kind)};
  }
}

Strings split_host_patterns(std::string_view list) {
  Strings patterns{""};
  bool in_brackets = false;
  for (const char c : list) {
    if (c == '[' || c == ']') in_brackets = c == '[';
    if (c == ',' && !in_brackets) {
      patterns.emplace_back();
    } else {
      patterns.back() += c;
    }
  }
  for (auto& pattern : patterns) pattern = std::string{trim(pattern)};
  std::erase(patterns, "");
  return patterns;
}

Strings expand_host_pattern(std::string_view pattern) {
  Strings names{""};
  auto rest = pattern;
  for (std::size_t open = 0; (open = rest.find('[')) != std::string_view::npos;) {
    const auto close = rest.find(']', open);
    if (close == std::string_view::npos) throw Error{strf("the range in {} is not closed", printable(pattern))};
    const auto numbers = expand_ranges(rest.substr(open + 1, close - open - 1), pattern);
    if (names.size() * numbers.size() > kMostHosts) throw Error{strf("{} makes over {} hosts", pattern, kMostHosts)};
    check_length(names.back().size() + open, pattern);
    Strings longer;
    for (const auto& name : names) {
      for (const auto& number : numbers) longer.push_back(strf("{}{}{}", name, rest.substr(0, open), number));
    }
    names = std::move(longer);
    rest.remove_prefix(close + 1);
  }
  for (auto& name : names) {
    check_length(name.size() + rest.size(), pattern);
    check_name(name.append(rest), "host");
    name = lower_case(name);
  }
  return names;
}

}  // namespace rankwatch
