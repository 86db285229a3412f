#include "launcher/hosts/host_list.h"

#include <arpa/inet.h>

#include <algorithm>

#include "common/base/encodings.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"
#include "launcher/hosts/host_names.h"

namespace rankwatch {
namespace {

constexpr int kMostSlots = 65536;
constexpr std::size_t kLargestFile = 64 << 20;

int parse_count(std::string_view number, std::string_view written) {
  const auto count = parse_number<int>(number);
  if (!count || *count < 1 || *count > kMostSlots) {
    throw Error{strf("the count in '{}' is not a whole number from 1 to {}", printable(written), kMostSlots)};
  }
  return *count;
}

// One [user@]PATTERN[:N].
struct Item {
  std::string user;
  Strings names;
  std::optional<int> count;
};

std::string ipv6_address(std::string_view text) {
  in6_addr ignored{};
  if (::inet_pton(AF_INET6, std::string{text.substr(0, text.find('%'))}.c_str(), &ignored) != 1) {
    throw Error{strf("'{}' is neither an IPv6 address nor HOST:COUNT", printable(text))};
  }
  check_name(text, "host");
  return lower_case(text);
}

Item parse_item(std::string_view written) {
  Item item;
  auto text = written;
  if (const auto at = text.rfind('@'); at != std::string_view::npos) {
    item.user = text.substr(0, at);
    check_name(item.user, "user");
    text.remove_prefix(at + 1);
  }
  const bool is_address = std::count(text.begin(), text.end(), ':') >= 2;
  const auto close = text.find(']');
  if (is_address && (!text.starts_with('[') || close == std::string_view::npos)) {
    item.names = {ipv6_address(text)};
    return item;
  }
  const auto colon = text.find(':', is_address ? close : 0);
  if (colon != std::string_view::npos) item.count = parse_count(text.substr(colon + 1), written);
  text = text.substr(0, colon);
  item.names = is_address ? Strings{ipv6_address(text.substr(1, text.size() - 2))} : expand_host_pattern(text);
  return item;
}

class Tally {
 public:
  // Every item is read through this, so that no input expands without bound.
  Item read(std::string_view pattern) {
    auto item = parse_item(pattern);
    names_read_ += item.names.size();
    if (names_read_ > kMostMentions) throw Error{strf("hosts are named over {} times", kMostMentions)};
    return item;
  }

  void add(const Item& item, std::optional<int> slots = {}) {
    for (const auto& name : item.names) {
      const auto host = item.user.empty() ? name : item.user + "@" + name;
      const auto [place, is_new] = places_.try_emplace(host, mentions_.size());
      if (is_new) mentions_.push_back({.host = host});
      if (mentions_.size() > kMostHosts) throw Error{strf("there are over {} hosts", kMostHosts)};
      auto& mention = mentions_[place->second];
      if (slots && std::exchange(mention.has_slots_key, true)) throw Error{strf("{} has a second slots= line", host)};
      const auto count = slots ? slots : item.count;
      mention.counted += count.value_or(0);
      if (mention.counted > kMostSlots) throw Error{strf("{} has over {} slots", host, kMostSlots)};
      if (!count && ++mention.bare > 1) bare_names_count_ = true;
    }
  }

  [[nodiscard]] std::vector<Host> hosts() const {
    std::vector<Host> hosts;
    for (const auto& mention : mentions_) {
      const int slots = mention.counted + (bare_names_count_ ? mention.bare : 0);
      hosts.push_back({.host = mention.host, .slots = slots > 0 ? std::optional{slots} : std::nullopt});
    }
    return hosts;
  }

 private:
  struct Mention {
    std::string host;
    int counted = 0;
    int bare = 0;
    bool has_slots_key = false;
  };

  std::vector<Mention> mentions_;
  std::map<std::string, std::size_t> places_;
  std::size_t names_read_ = 0;
  bool bare_names_count_ = false;
};

Strings words_of(std::string_view line) {
  Strings words;
  for (const auto& word : split(line.substr(0, line.find('#')), " \t\v\f")) {
    if (!words.empty() && (word.starts_with('=') || words.back().ends_with('=') || words.back().ends_with(','))) {
      words.back() += word;
    } else {
      words.push_back(word);
    }
  }
  return words;
}

// The KEY=VALUE words of a line.
struct HostKeys {
  std::optional<int> slots;
  std::optional<int> most;
  std::optional<int> port;
  std::string user;
};

// Open MPI has several names for each.
HostKeys keys_of(const Strings& words) {
  HostKeys keys;
  for (std::size_t index = 1; index < words.size(); ++index) {
    const auto& word = words[index];
    const auto equals = word.find('=');
    const auto key = equals == std::string::npos ? "" : join(split(lower_case(word.substr(0, equals)), "-_"), "_");
    if (is_one_of(key, {"username", "user_name"})) {
      check_name(keys.user = word.substr(equals + 1), "user");
      continue;
    }
    const bool is_most = is_one_of(key, {"max_slots", "slots_max", "max_cpu", "cpu_max", "max_count", "count_max"});
    if (!is_most && !is_one_of(key, {"slots", "cpu", "count", "port"}))
      throw Error{
          strf("'{}' is none of slots=N, max_slots=N, port=N and username=NAME", shortened(printable(word), 80))};
    auto& value = is_most ? keys.most : key == "port" ? keys.port : keys.slots;
    if (value) throw Error{strf("{} is given twice", key)};
    if (key == "port" && parse_number<std::uint16_t>(word.substr(equals + 1)) < 1)
      throw Error{strf("'{}' names no port", shortened(printable(word), 80))};
    value = parse_count(word.substr(equals + 1), word);
  }
  if (keys.slots && keys.most && *keys.slots > *keys.most)
    throw Error{strf("slots={} is more than max_slots={}", *keys.slots, *keys.most)};
  return keys;
}

void add_line(Tally& tally, std::string_view line, SshPorts* ports) {
  const auto words = words_of(line);
  if (words.empty()) return;
  std::vector<Item> items;
  for (const auto& pattern : split_host_patterns(words.front())) items.push_back(tally.read(pattern));
  if (items.empty()) throw Error{"a host name is missing"};
  const auto keys = keys_of(words);
  if (keys.port && ports == nullptr) throw Error{"port= cannot be used here; give the port in ~/.ssh/config"};
  for (auto& item : items) {
    if (item.user.empty()) item.user = keys.user.empty() ? items.front().user : keys.user;
    if (!item.count) item.count = items.back().count;
    tally.add(item, keys.slots ? keys.slots : keys.most);
    if (!keys.port) continue;
    for (const auto& name : item.names) (*ports)[name] = *keys.port;
  }
}

}  // namespace

std::vector<Host> parse_host_list(std::string_view list) {
  Tally tally;
  for (const auto& pattern : split_host_patterns(list)) tally.add(tally.read(pattern));
  if (tally.hosts().empty()) throw Error{"the host list is empty"};
  return tally.hosts();
}

std::vector<Host> parse_host_file(std::string_view bytes, const std::string& name, SshPorts* ports) {
  Tally tally;
  int number = 0;
  try {
    const auto text = as_utf8(bytes);
    for (std::string_view rest = text; !rest.empty();) {
      ++number;
      const auto line = rest.substr(0, rest.find_first_of("\r\n"));
      if (line.find('\0') != std::string_view::npos)
        throw Error{"this is not UTF-8 text, nor UTF-16 with a byte order mark"};
      add_line(tally, line, ports);
      rest.remove_prefix(line.size());
      rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<std::size_t>(rest.size(), 1));
    }
  } catch (const Error& error) {
    throw Error{number == 0 ? strf("{}: {}", name, error.what()) : strf("{}:{}: {}", name, number, error.what())};
  }
  if (tally.hosts().empty()) throw Error{name + " names no host"};
  return tally.hosts();
}

std::vector<Host> read_host_file(const std::string& path, SshPorts* ports) {
  const auto bytes = read_file(path, kLargestFile);
  if (!bytes) throw os_error("cannot read the host file " + path);
  if (bytes->size() >= kLargestFile) throw Error{strf("the host file {} has over {} MiB", path, kLargestFile >> 20)};
  return parse_host_file(*bytes, path, ports);
}

std::vector<Host> slurm_hosts(const Environment& environment) {
  auto list = variable_of(environment, "SLURM_JOB_NODELIST");
  if (list.empty()) list = variable_of(environment, "SLURM_NODELIST");
  if (list.empty()) return {};
  auto hosts = parse_host_list(list);
  // Without a request for tasks, SLURM_TASKS_PER_NODE merely counts processors.
  if (!environment.contains("SLURM_NTASKS") && !environment.contains("SLURM_NTASKS_PER_NODE")) return hosts;

  auto host = hosts.begin();
  for (const auto& run : split(variable_of(environment, "SLURM_TASKS_PER_NODE"), ",")) {  // "2(x3),1"
    const auto numbers = split(run, "(x)");
    if (numbers.empty()) throw Error{strf("cannot read '{}' in SLURM_TASKS_PER_NODE", run)};
    for (int left = numbers.size() > 1 ? parse_count(numbers[1], run) : 1; left > 0 && host != hosts.end(); --left) {
      (host++)->slots = parse_count(numbers[0], run);
    }
  }
  return hosts;
}

}  // namespace rankwatch
