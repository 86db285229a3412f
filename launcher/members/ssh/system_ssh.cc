#include "launcher/members/ssh/system_ssh.h"

#include "common/base/environment.h"
#include "common/base/strf.h"
#include "launcher/members/ssh/known_hosts.h"
#include "launcher/members/ssh/ssh_client.h"

namespace rankwatch {

Strings system_ssh_command(const SshOptions& options, const Host& host, const SshTarget& target,
                           const std::string& command) {
  const auto program = find_program("ssh", own_variable("PATH") + ":/usr/bin");
  if (program.empty()) return {};
  Strings words{program, "-T", "-x"};
  if (!options.config_file.empty()) words.insert(words.end(), {"-F", options.config_file});
  if (!host.user().empty()) words.insert(words.end(), {"-l", host.user()});
  if (options.ports.contains(host.name())) words.insert(words.end(), {"-p", std::to_string(target.port)});
  auto settings = options.settings;
  settings.insert(settings.end(), {"BatchMode=yes", "ClearAllForwardings=yes", "RemoteCommand=none",
                                   strf("ConnectTimeout={}", (target.connect_timeout + 999ms) / 1s)});
  for (const auto& setting : settings) words.insert(words.end(), {"-o", setting});
  words.insert(words.end(), {"--", target.alias, command});
  return words;
}

Error system_ssh_error(const SshTarget& target, const std::string& errors) {
  if (contains(errors, "REVOKED HOST KEY")) return host_key_error(target, HostKey::revoked);
  if (contains(errors, "IDENTIFICATION HAS CHANGED")) return host_key_error(target, HostKey::changed);
  if (contains(errors, "Host key verification failed")) return host_key_error(target, HostKey::unknown);
  if (contains(errors, "Permission denied (") && !target.through_proxy) return login_error(target);
  auto lines = split(printable(errors), "\r\n");
  if (lines.size() > 3) lines.erase(lines.begin(), lines.end() - 3);
  return Error{lines.empty() ? "the connection closed without a word" : shortened(join(lines, "; "), 400),
               strf("`ssh {} sh -c true` must work without a question", target.alias)};
}

}  // namespace rankwatch
