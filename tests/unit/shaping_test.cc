#include "common/base/strf.h"
#include "launcher/shaping/shape_spec.h"
#include "netshape/plan.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

TEST_CASE("rates read as in tc") {
  CHECK(parse_rate("200mbit") == 200'000'000);
  CHECK(parse_rate("2.5Gbit") == 2'500'000'000);
  CHECK(parse_rate("10MBps") == 80'000'000);
  CHECK(parse_rate("1mibit") == 1 << 20);
  CHECK(format_rate(2'500'000'000) == "2500mbit");
  for (const auto* bad : {"", "fast", "10m", "-1gbit", "0mbit", "nanbit", "9tbit", "1gbit;id"})
    CHECK(error_of([&] { parse_rate(bad); }) != "no error");
}

TEST_CASE("a bad limit is refused with the cause") {
  for (const auto& sample : std::map<std::string, std::string>{{"on=n1", "start with a rate"},
                                                               {"1gbit,dir=up", "dir=up"},
                                                               {"1gbit,peer=$(id)", "not a host name"},
                                                               {"1gbit,speed=1", "'speed'"},
                                                               {"1gbit,delay=20", "such as 20ms"},
                                                               {"1gbit,jitter=1ms", "needs a delay"},
                                                               {"1gbit,loss=101%", "percentage"},
                                                               {"1gbit,on=n1,on=n2", "twice"},
                                                               {"1gbit,on=n9", "not one of the hosts"},
                                                               {"1gbit,on=n1,peer=n1", "second host"}}) {
    CAPTURE(sample.first);
    CHECK(contains(error_of([&] {
                     std::vector specs{parse_shape(sample.first)};
                     resolve_shapes(specs, {{"n1"}, {"n2"}});
                   }),
                   sample.second));
  }
}

TEST_CASE("the latest limit for a direction and peer holds") {
  const std::vector specs{parse_shape("none,dir=in,at=2m"), parse_shape("1gbit"),
                          parse_shape("10mbit,peer=n3,dir=out,at=1m"), parse_shape("2gbit,on=n2")};
  const auto shown = [&](Millis time, Node node) {
    Strings words;
    for (const auto& limit : limits_at(time, specs, {{"me@n1"}, {"n2"}, {"n3"}}, {{"a"}, {"b"}, {"c"}}, node)) {
      words.push_back(strf("{}{}{}", limit.setting(), limit.inbound ? '<' : '>', join(limit.addresses, "")));
    }
    return join(words, " ");
  };
  CHECK(shown(0s, 0) == "1gbit>bc 1gbit<bc");
  CHECK(shown(0s, 1) == "2gbit>ac 2gbit<ac");
  CHECK(shown(3min, 0) == "1gbit>bc 10mbit>c");
  CHECK(shown(3min, 2) == "1gbit>ab");
}

TEST_CASE("a plan journals first, leaves the root qdisc alone, and redirects last") {
  const Detour detour{.preference = 60002, .owner = {"id", "me", 7}, .interfaces = {{"eth0", true}, {"ib0", false}}};
  const Limit total{.bits_per_second = 100'000'000,
                    .delay = 20ms,
                    .jitter = 2ms,
                    .loss_per_million = 5000,
                    .addresses = {"10.0.0.2", "fd00::3"}};
  const Limit peer{.peer = "n2", .bits_per_second = 80'000'000, .addresses = {"10.0.0.2"}};
  const auto [ip, tc] =
      commands_for(detour, {total, peer}, {.routes = {{"10.0.0.2", "eth0"}, {"fd00::3", "ib0"}}, .hooked = {"ib0"}});
  const auto text = join(tc, "\n");

  CHECK(ip.at(1) == "link set rwout60002 alias rankwatch/id/me/7/+eth0/=ib0 txqueuelen 1000 up");
  CHECK(detour_of("rwout60002", detour.journal())->interfaces == detour.interfaces);
  CHECK_FALSE(contains_any(text, {"eth0 root", "ib0 root", "ib0 clsact"}));
  CHECK(contains(text, "parent 1:1 classid 1:3 htb rate 50mbit burst 62500 ceil 80mbit"));
  CHECK(contains(text, "parent 1:3 netem limit 594 delay 20ms 2ms loss 0.5000%"));
  CHECK(tc.back() ==
        "filter add dev ib0 egress pref 60003 protocol ipv6 u32 match ip6 dst fd00::3/128 action mirred egress "
        "redirect dev rwout60002");
}

TEST_CASE("other people's devices are not taken for ours") {
  CHECK_FALSE(detour_of("ifb0", ""));
  CHECK_FALSE(detour_of("rwin1", ""));
  CHECK_FALSE(detour_of("rwin60000", "mine"));
}

}  // namespace
}  // namespace rankwatch
