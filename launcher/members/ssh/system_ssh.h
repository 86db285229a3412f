// OpenSSH's client, for what libssh2 cannot do: RSA keys, certificates, jump hosts, Kerberos.
#pragma once

#include "common/base/error.h"
#include "launcher/members/ssh/ssh_config.h"

namespace rankwatch {

// Empty if no ssh is installed. It never asks a question.
Strings system_ssh_command(const SshOptions& options, const Host& host, const SshTarget& target,
                           const std::string& command);

// Why it failed, from what it wrote to its standard error.
Error system_ssh_error(const SshTarget& target, const std::string& errors);

}  // namespace rankwatch
