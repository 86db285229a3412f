#include "launcher/members/ssh/ssh_config.h"

#include <fnmatch.h>
#include <glob.h>
#include <pwd.h>

#include <algorithm>

#include "common/base/environment.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr int kMostIncludeDepth = 16;

// The keyword, then its arguments.
Strings words_of(std::string_view line) {
  line = trim(line);
  const auto keyword = line.substr(0, line.find_first_of(" \t="));
  if (keyword.empty() || keyword.starts_with('#')) return {};
  line = trim(line.substr(keyword.size()));
  if (line.starts_with('=')) line = trim(line.substr(1));

  Strings words{lower_case(keyword)};
  bool in_word = false;
  char quote = 0;
  for (const char c : line) {
    if (!in_word && c == '#') break;
    const bool separates = quote == 0 && (c == ' ' || c == '\t');
    if (!separates && !in_word) words.emplace_back();
    in_word = !separates;
    if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else if (in_word) {
      words.back() += c;
    }
  }
  return words;
}

Strings files_matching(const std::string& pattern) {
  glob_t found{};
  Strings paths;
  if (::glob(pattern.c_str(), 0, nullptr, &found) == 0) paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  ::globfree(&found);
  return paths;
}

// These change the route, the login or the trust in a host in ways that we do not copy.
bool is_beyond_us(std::string_view keyword, const std::string& value) {
  if (is_one_of(lower_case(value), {"none", "no", "any"})) return keyword == "pubkeyauthentication";
  return is_one_of(keyword, {"match", "proxyjump", "proxycommand", "certificatefile", "pkcs11provider", "bindaddress",
                             "bindinterface", "addressfamily", "canonicalizehostname", "knownhostscommand",
                             "revokedhostkeys", "verifyhostkeydns", "nohostauthenticationforlocalhost",

                             "gssapikeyexchange", "setenv", "controlpath"});
}

int number_of(const std::string& keyword, const std::string& value, int most) {
  const auto number = parse_number<int>(value);
  if (!number || *number < 0 || *number > most)
    throw Error{strf("the SSH setting '{} {}' is not valid", keyword, value)};
  return *number;
}

}  // namespace

Strings allowed_algorithms(Strings names, const std::string& list) {
  if (list.empty() || starts_with_any(list, {"+", "^"})) return names;
  const bool removes = list.starts_with('-');
  const auto patterns = split(list.substr(removes ? 1 : 0), ",");
  // Two entries of the key exchange's list are no algorithms, but announce extensions.
  std::erase_if(names, [&](const std::string& name) {
    return matches_patterns(name, patterns) == removes && !starts_with_any(name, {"ext-info", "kex-strict"});
  });
  return names;
}

bool matches_patterns(const std::string& name, const Strings& patterns) {
  bool matches = false;
  for (const auto& pattern : patterns) {
    const bool vetoes = pattern.starts_with('!');
    std::string escaped;  // brackets are plain characters here: "[n1]:2222"
    for (const char c : lower_case(pattern.substr(vetoes ? 1 : 0)))
      escaped.append(c == '[' || c == '\\' ? "\\" : "") += c;
    if (::fnmatch(escaped.c_str(), lower_case(name).c_str(), 0) != 0) continue;
    if (vetoes) return false;
    matches = true;
  }
  return matches;
}

SshConfig::SshConfig(const SshOptions& options, std::string home, std::string local_user)
    : home_{std::move(home)}, local_user_{std::move(local_user)}, ports_{options.ports} {
  for (const auto& setting : options.settings) {
    const auto words = words_of(setting);
    if (words.size() < 2) throw Error{strf("the SSH option '{}' has no value", setting), "write it as Keyword=value"};
    settings_.push_back({.keyword = words.front(), .values = {words.begin() + 1, words.end()}});
  }
  if (options.config_file.empty()) {
    read(home_ + "/.ssh/config", home_ + "/.ssh", {}, 0);
    read("/etc/ssh/ssh_config", "/etc/ssh", {}, 0);
  } else if (options.config_file != "none") {
    if (!read_file(options.config_file, 1)) throw os_error("cannot read the SSH configuration " + options.config_file);
    read(options.config_file, home_ + "/.ssh", {}, 0);
  }
}

SshConfig SshConfig::of_this_user(const SshOptions& options) {
  const passwd* entry = ::getpwuid(::getuid());
  if (entry == nullptr) return {options, own_variable("HOME"), own_variable("USER")};
  return {options, entry->pw_dir, entry->pw_name};
}

// NOLINTNEXTLINE(misc-no-recursion): Include nests
void SshConfig::read(const std::string& path, const std::string& folder, const std::vector<Strings>& outer, int depth) {
  if (depth > kMostIncludeDepth) throw Error{path + " includes itself"};
  auto conditions = outer;
  for (const auto& line : split(read_file(path, kLargestSshFile).value_or(""), "\r\n")) {
    const auto words = words_of(line);
    if (words.size() < 2) continue;
    const Strings values{words.begin() + 1, words.end()};
    if (is_one_of(words[0], {"host", "match"})) conditions = outer;
    if (words[0] == "host") {
      conditions.push_back(values);
    } else if (words[0] == "include") {
      for (const auto& pattern : values) {
        const auto rooted =
            starts_with_any(pattern, {"/", "~"}) ? expanded(pattern, {}) : strf("{}/{}", folder, pattern);
        for (const auto& file : files_matching(rooted)) read(file, folder, conditions, depth + 1);
      }
    } else if (words != Strings{"match", "all"}) {
      settings_.push_back({.keyword = words[0], .values = values, .conditions = conditions});
    }
  }
}

std::string SshConfig::expanded(std::string_view text, const SshTarget& target) const {
  const std::map<char, std::string> tokens{{'%', "%"},          {'d', home_},       {'h', target.host_name},
                                           {'n', target.alias}, {'r', target.user}, {'p', std::to_string(target.port)},
                                           {'u', local_user_}};
  std::string result = text.starts_with("~/") ? home_ : "";
  for (std::size_t at = text.starts_with("~/") ? 1 : 0; at < text.size(); ++at) {
    const bool is_token = text[at] == '%' && at + 1 < text.size() && tokens.contains(text[at + 1]);
    result += is_token ? tokens.at(text[++at]) : std::string(1, text[at]);
  }
  return result;
}

// Our host names are in lower case, and OpenSSH's Host lines mind the case. So the name takes the capitals of the
// patterns that it matches, from before their first wildcard and after their last: "gpu7" under `Host GPU*` is "GPU7".
std::string SshConfig::alias_of(const std::string& name) const {
  auto alias = name;
  for (const auto& setting : settings_) {
    if (setting.conditions.empty()) continue;
    for (const auto& pattern : setting.conditions.back()) {
      if (pattern == name) return name;
      const bool has_capitals =
          std::any_of(pattern.begin(), pattern.end(), [](char c) { return c >= 'A' && c <= 'Z'; });
      if (!has_capitals || !matches_patterns(name, {pattern})) continue;
      const auto start = pattern.substr(0, pattern.find_first_of("*?"));
      const auto end = pattern.substr(pattern.find_last_of("*?") + 1);
      alias.replace(0, start.size(), start).replace(alias.size() - end.size(), end.size(), end);
    }
  }
  return alias;
}

SshTarget SshConfig::target(const Host& host) const {
  SshTarget target{.alias = alias_of(host.name()), .host_name = host.name()};
  std::map<std::string, Strings> first;
  Strings identities;
  for (const auto& setting : settings_) {
    const auto holds = [&](const Strings& patterns) { return matches_patterns(target.alias, patterns); };
    if (!std::all_of(setting.conditions.begin(), setting.conditions.end(), holds)) continue;
    if (setting.keyword == "identityfile") identities.push_back(setting.values.front());
    if (!first.emplace(setting.keyword, setting.values).second) continue;
    if (!is_beyond_us(setting.keyword, setting.values.front())) continue;
    target.needs_system_ssh = setting.keyword;
    target.through_proxy |= setting.keyword.starts_with("proxy");
  }
  const auto values = [&](const char* keyword, const Strings& otherwise) {
    return first.contains(keyword) ? first[keyword] : otherwise;
  };
  const auto value = [&](const char* keyword, const std::string& otherwise) {
    return values(keyword, {otherwise}).front();
  };
  const auto is_on = [&](const char* keyword) { return is_one_of(lower_case(value(keyword, "no")), {"yes", "true"}); };
  const auto paths = [&](Strings written) {
    std::erase(written, "none");
    for (auto& path : written) {
      path = expanded(path, target);
      if (contains_any(path, {"%", "${"}) || path.starts_with('~')) target.needs_system_ssh = path;
    }
    return written;
  };

  target.host_name = lower_case(expanded(value("hostname", "%h"), target));
  target.user = host.user().empty() ? value("user", local_user_) : host.user();
  target.port = ports_.contains(host.name()) ? ports_.at(host.name()) : number_of("Port", value("port", "22"), 65535);
  target.known_as =
      value("hostkeyalias", target.port == 22 ? target.host_name : strf("[{}]:{}", target.host_name, target.port));
  target.identity_files =
      paths(identities.empty() ? Strings{"~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"} : identities);
  target.identities_only = is_on("identitiesonly");
  const auto agent = value("identityagent", "SSH_AUTH_SOCK");
  target.agent_socket = agent == "SSH_AUTH_SOCK" || agent.starts_with('$')
                            ? own_variable(agent.c_str() + (agent.starts_with('$') ? 1 : 0))
                            : join(paths({agent}), "");
  target.user_known_hosts = paths(values("userknownhostsfile", {"~/.ssh/known_hosts", "~/.ssh/known_hosts2"}));
  target.global_known_hosts =
      paths(values("globalknownhostsfile", {"/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"}));
  if (is_one_of(lower_case(value("stricthostkeychecking", "ask")), {"accept-new", "no", "off", "false"}))
    target.new_host_keys = NewHostKeys::accept;
  for (const auto* keyword : {"kexalgorithms", "ciphers", "macs", "hostkeyalgorithms"})
    target.algorithm_lists[keyword] = value(keyword, "");
  target.connection_attempts = number_of("ConnectionAttempts", value("connectionattempts", "1"), 1 << 20);
  target.hash_known_hosts = is_on("hashknownhosts");
  if (const auto timeout = value("connecttimeout", "none"); !is_one_of(timeout, {"none", "0"}))
    target.connect_timeout = parse_duration(timeout);
  return target;
}

}  // namespace rankwatch
