#include "common/records/gpus.h"

#include <algorithm>

#include "common/base/strf.h"

namespace rankwatch {

std::string short_pci(std::string_view address) {
  address = address.substr(0, address.find_first_of(". "));
  const auto domain = address.find(':');
  if (domain != std::string_view::npos && domain > 4) address.remove_prefix(domain - 4);
  return lower_case(address);
}

std::string gpu_uuid(std::string_view bytes) {
  std::string text = "GPU";
  for (std::size_t index = 0; index < bytes.size(); ++index) {
    const bool starts_group = index == 0 || (index >= 4 && index <= 10 && index % 2 == 0);
    text += strf("{}{:02x}", starts_group ? "-" : "", static_cast<unsigned char>(bytes[index]));
  }
  return text;
}

std::optional<Xid> parse_xid(std::string_view line) {
  constexpr std::string_view kStart = "NVRM: Xid (";
  const auto start = line.find(kStart);
  const auto close = line.find("): ", start);
  if (close == std::string_view::npos) return std::nullopt;
  auto address = line.substr(start + kStart.size(), close - start - kStart.size());
  if (address.starts_with("PCI:")) address.remove_prefix(4);
  const auto rest = line.substr(close + 3);
  const auto number = parse_number<int>(rest.substr(0, rest.find_first_not_of("0123456789")));
  if (!number) return std::nullopt;
  return Xid{.pci = printable(short_pci(address)),
             .xid = *number,
             .line = shortened(printable(line.substr(start, line.find_first_of("\r\n", start) - start)), 300)};
}

}  // namespace rankwatch
