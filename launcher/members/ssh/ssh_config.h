// How to reach a host: the command line's SSH options over the files of ssh_config(5).
#pragma once

#include <map>

#include "common/records/manifest.h"

namespace rankwatch {

// From the command line. They hold for every connection of a run, ours and the system ssh's alike.
struct SshOptions {
  std::string config_file;           // replaces the user's and the system's
  Strings settings;                  // "Keyword=value"
  std::map<std::string, int> ports;  // by host name, from a host file; they come before all settings

  [[nodiscard]] bool empty() const { return config_file.empty() && settings.empty(); }
};

constexpr std::size_t kLargestSshFile = 256 << 20;  // the rest is not read

enum class NewHostKeys { refuse, accept };

struct SshTarget {
  std::string alias;  // as the user wrote it, with the capitals of its Host line
  std::string host_name;
  std::string user;
  int port = 22;
  std::string known_as;  // its name in known_hosts
  Strings identity_files;
  bool identities_only = false;
  std::string agent_socket;
  Strings user_known_hosts;
  Strings global_known_hosts;
  NewHostKeys new_host_keys = NewHostKeys::refuse;
  bool hash_known_hosts = false;
  Millis connect_timeout = 20s;
  int connection_attempts = 1;
  std::map<std::string, std::string> algorithm_lists;  // by keyword, such as "ciphers"
  bool through_proxy = false;
  std::string needs_system_ssh;  // the setting that only OpenSSH can honour, if there is one
};

class SshConfig {
 public:
  // `home` is that of the password database, as for OpenSSH. Throws Error for a file or setting that cannot be used.
  SshConfig(const SshOptions& options, std::string home, std::string local_user);
  static SshConfig of_this_user(const SshOptions& options);

  [[nodiscard]] SshTarget target(const Host& host) const;

 private:
  struct Setting {
    std::string keyword;  // in lower case
    Strings values;
    std::vector<Strings> conditions;  // the patterns of each Host line that it stands under
  };

  void read(const std::string& path, const std::string& folder, const std::vector<Strings>& outer, int depth);
  [[nodiscard]] std::string expanded(std::string_view text, const SshTarget& target) const;
  [[nodiscard]] std::string alias_of(const std::string& name) const;

  std::string home_;
  std::string local_user_;
  std::vector<Setting> settings_;
  std::map<std::string, int> ports_;
};

// Those of `names` that a list such as Ciphers allows. It may be empty, or add to or remove from the default.
Strings allowed_algorithms(Strings names, const std::string& list);

// OpenSSH's patterns: `*` and `?`, and a leading `!` that vetoes.
bool matches_patterns(const std::string& name, const Strings& patterns);

}  // namespace rankwatch
