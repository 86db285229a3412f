#include "launcher/members/ssh/known_hosts.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

SshTarget target_for(const Scratch& home, const std::string& config, const std::string& host,
                     const Strings& settings = {}) {
  return SshConfig{{.config_file = home.write("config", config), .settings = settings}, home.path, "me"}.target(
      {.host = host});
}

TEST_CASE("in an SSH configuration the first value wins, and the command line comes first") {
  const Scratch home;
  const std::string config =
      "Host n* !n9\n  Port = 2200 # lab\n  HostName %h.lab\nHost *\n  Port 9\n  User other\n  IdentityFile ~/%r-key\n";
  const auto target = target_for(home, config, "n1");
  CHECK(target.known_as == "[n1.lab]:2200");
  CHECK(target.identity_files == Strings{home.path + "/other-key"});
  CHECK(target.needs_system_ssh.empty());
  CHECK(target_for(home, config, "n9").port == 9);
  CHECK(target_for(home, config, "root@n1").user == "root");
  CHECK(target_for(home, config, "n1", {"Port=22"}).known_as == "n1.lab");
  CHECK(contains(error_of([&] { target_for(home, "Port http", "n1"); }), "Port http"));
}

TEST_CASE("settings that we do not copy leave the connection to OpenSSH") {
  const Scratch home;
  for (const auto* line :
       {"ProxyJump gate", "ProxyCommand nc %h %p", "Match exec true", "CertificateFile c", "IdentityFile %C"}) {
    CHECK_FALSE(target_for(home, line, "n1").needs_system_ssh.empty());
  }
  CHECK(target_for(home, "Host n1\nProxyJump none\nHost *\nProxyJump gate", "n1").needs_system_ssh.empty());
}

TEST_CASE("a name takes the capitals of its Host line, which OpenSSH minds") {
  const Scratch home;
  const std::string config = "Host N1X GPU*-IB n2 N2 !N3\n  Port 2200\n";
  CHECK(target_for(home, config, "n1x").alias == "N1X");
  CHECK(target_for(home, config, "gpu7-ib").alias == "GPU7-IB");
  CHECK(target_for(home, config, "n2").alias == "n2");
  CHECK(target_for(home, config, "n3").alias == "n3");
}

TEST_CASE("lists of algorithms are honoured") {
  const Strings ours{"curve25519", "dh-14", "dh-16", "kex-strict-c"};
  CHECK(allowed_algorithms(ours, "-dh-*") == Strings{"curve25519", "kex-strict-c"});
  CHECK(allowed_algorithms(ours, "sntrup761,dh-16") == Strings{"dh-16", "kex-strict-c"});
  CHECK(allowed_algorithms(ours, "+old") == ours);
}

TEST_CASE("host keys are judged by every line of known_hosts") {
  const Scratch home;
  const auto target = target_for(home, "GlobalKnownHostsFile none\nHashKnownHosts yes", "n1");
  const auto judge = [&](const std::string& lines) {
    home.write(".ssh/known_hosts", lines);
    return KnownHosts{target}.judge("key");  // a2V5
  };
  CHECK(judge("broken\nn1 type a2V5") == HostKey::known);
  CHECK(judge("n1 type b2xk\nn?,!n2 type a2V5\r\n") == HostKey::known);
  CHECK(judge("n1 type b2xk") == HostKey::changed);
  CHECK(judge("n10 type a2V5\n*,!n1 type a2V5\n#n1 type a2V5") == HostKey::unknown);
  CHECK(judge("n1 type a2V5\n@revoked * type a2V5") == HostKey::revoked);

  const std::string key{"\0\0\0\4typerest", 12};
  home.write(".ssh/known_hosts", "n2 type b2xk");
  remember_host_key(target, key);
  CHECK(KnownHosts{target}.judge(key) == HostKey::known);
  CHECK(read_file(home.path + "/.ssh/known_hosts")->starts_with("n2 type b2xk\n|1|"));
}

}  // namespace
}  // namespace rankwatch
