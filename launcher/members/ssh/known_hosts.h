// Host key checks against known_hosts files. libssh2's own code accepts revoked keys, and misses wildcards and short
// names.
#pragma once

#include "common/base/error.h"
#include "launcher/members/ssh/ssh_config.h"

namespace rankwatch {

enum class HostKey { known, unknown, changed, revoked };

class KnownHosts {
 public:
  // Reads the target's files, and keeps the lines that are about it.
  explicit KnownHosts(const SshTarget& target);

  // `key` is in SSH's wire format.
  [[nodiscard]] HostKey judge(std::string_view key) const;
  // Such as "ssh-ed25519": a server must be asked for these first, or it may show another.
  [[nodiscard]] Strings key_types() const;
  [[nodiscard]] bool has_authority() const;

 private:
  struct Entry {
    std::string marker;
    std::string type;
    std::string key;  // in base64
  };
  std::vector<Entry> entries_;
};

// Appends the key to the user's first file, where that can be written.
void remember_host_key(const SshTarget& target, std::string_view key);

Error host_key_error(const SshTarget& target, HostKey problem);

}  // namespace rankwatch
