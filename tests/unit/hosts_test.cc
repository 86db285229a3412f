#include "common/base/json.h"
#include "common/base/strf.h"
#include "launcher/hosts/host_list.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

std::string shown(const std::vector<Host>& hosts) {
  Strings words;
  for (const auto& [host, slots] : hosts) words.push_back(slots ? strf("{}={}", host, *slots) : host);
  return join(words, " ");
}

TEST_CASE("every sample host file gives its answer") {
  const auto folder = source_path("tests/data/hostfiles/");
  const auto answers = json::Json::parse(read_file(folder + "expected.json").value());
  REQUIRE(answers.size() == 17);
  for (const auto& entry : answers.items()) {
    CAPTURE(entry.key());
    const auto parse = [&] { return parse_host_file(read_file(folder + entry.key()).value(), entry.key()); };
    if (entry.value().is_object()) {
      CHECK(contains(error_of(parse), entry.value()["error"].get<std::string>()));
      CHECK(error_of(parse).starts_with(entry.key() + ":"));
      continue;
    }
    std::vector<Host> expected;
    for (const auto& host : entry.value())
      expected.push_back({host[0], host[1].is_null() ? std::nullopt : std::optional{host[1].get<int>()}});
    CHECK(shown(parse()) == shown(expected));
  }
}

TEST_CASE("a host list gives each item its own count") {
  CHECK(shown(parse_host_list("n1,n[2-3]:2,me@N1:4")) == "n1 n2=2 n3=2 me@n1=4");
  CHECK(shown(parse_host_list("r[1-2]n[09-10]")) == "r1n09 r1n10 r2n09 r2n10");
  CHECK(shown(parse_host_list("n1,n1,n2")) == "n1=2 n2=1");
  CHECK(shown(parse_host_list("n1:2,n1:3,[::1]:2")) == "n1=5 ::1=2");
}

TEST_CASE("a count at the end of a host file's line holds for all its hosts") {
  CHECK(shown(parse_host_file("me@n1,n2:2", "f")) == "me@n1=2 me@n2=2");
  CHECK(shown(parse_host_file({"\xFE\xFF\0n\0001", 6}, "f")) == "n1");
}

TEST_CASE("Open MPI's other keys give slots, the user and the port") {
  SshPorts ports;
  CHECK(shown(parse_host_file("n1 cpu=2 port=2222\nN2 count-max=3 user_name=me", "f", &ports)) == "n1=2 me@n2=3");
  CHECK(ports == SshPorts{{"n1", 2222}});
  CHECK(contains(error_of([&] { parse_host_file("n1 port=65536", "f", &ports); }), "names no port"));
  CHECK(contains(error_of([] { parse_host_file("n1 port=22", "f"); }), "port= cannot be used here"));
}

TEST_CASE("bad hosts are refused with the cause") {
  for (const auto& sample : std::vector<std::pair<std::string, std::string>>{{"n[3-1]", "reversed"},
                                                                             {"n[1-3", "not closed"},
                                                                             {"n[]", "empty range"},
                                                                             {"n1:", "count"},
                                                                             {"n1:-2", "count"},
                                                                             {"n1:2:3", "IPv6"},
                                                                             {"-oProxyCommand=x", "starts with '-'"},
                                                                             {"-x@n1", "starts with '-'"},
                                                                             {"n1;id", "not a host name"},
                                                                             {"n[0-4294967295]", "over"},
                                                                             {",", "empty"}}) {
    CAPTURE(sample.first);
    CHECK(contains(error_of([&] { parse_host_list(sample.first); }), sample.second));
  }
  CHECK(error_of([] { parse_host_file("n1 slots=1\r\n\r\nn1 slots=2", "f"); }) == "f:3: n1 has a second slots= line");
  CHECK(error_of([] { parse_host_file("# none\n", "f"); }) == "f names no host");
  CHECK(contains(error_of([] { parse_host_file("n1 cores=2", "f"); }), "cores=2"));
}

TEST_CASE("Slurm's tasks are slots only where tasks were asked for") {
  Environment variables{{"SLURM_JOB_NODELIST", "n[1-3]"}, {"SLURM_TASKS_PER_NODE", "8(x2),4"}};
  CHECK(shown(slurm_hosts(variables)) == "n1 n2 n3");
  variables["SLURM_NTASKS"] = "20";
  CHECK(shown(slurm_hosts(variables)) == "n1=8 n2=8 n3=4");
  CHECK(slurm_hosts({}).empty());
}

}  // namespace
}  // namespace rankwatch
