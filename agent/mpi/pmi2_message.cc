#include "agent/mpi/pmi2_message.h"

#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLengthSize = 6;

}  // namespace

std::optional<Environment> take_pmi2_message(std::string& bytes) {
  if (bytes.size() < kLengthSize) return std::nullopt;
  const auto length = parse_number<std::size_t>(trim(std::string_view{bytes}.substr(0, kLengthSize)));
  if (!length) bytes.clear();
  if (!length || bytes.size() < kLengthSize + *length) return std::nullopt;
  const auto body = bytes.substr(kLengthSize, *length);
  bytes.erase(0, kLengthSize + *length);
  Environment fields;
  std::string field;
  for (std::size_t at = 0; at < body.size(); ++at) {
    const bool is_escaped = body.compare(at, 2, ";;") == 0;
    if (body[at] != ';' || is_escaped) {
      field += body[at];
      at += is_escaped ? 1 : 0;
      continue;
    }
    fields[field.substr(0, field.find('='))] = field.substr(field.find('=') + 1);
    field.clear();
  }
  return fields;
}

std::string pmi2_message(const std::string& command, const Environment& fields) {
  auto body = "cmd=" + command + ";";
  for (const auto& [key, value] : fields) {
    body.append(key) += '=';
    for (const char c : value) body.append(c == ';' ? 2 : 1, c);
    body += ';';
  }
  return strf("{:<6}{}", body.size(), body);
}

}  // namespace rankwatch
