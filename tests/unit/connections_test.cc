#include "diagnostics/model/connections.h"

#include "common/records/connection_id.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

TEST_CASE("the ends of a connection are matched by their ports where NAT has changed an address") {
  const auto at_client = connection_id(40000, 29500, fingerprint("172.17.0.2 10.0.0.1"));
  const auto at_server = connection_id(29500, 40000, fingerprint("10.0.0.2 10.0.0.1"));
  Connections connections;
  connections.open(at_client | kHigherEnd, 1);
  CHECK_FALSE(connections.joins_ranks(at_client));

  SUBCASE("until one of them closes") {
    connections.open(at_server, 0);
    CHECK(connections.holders_of(at_client) == RankSet{0, 1});
    CHECK(connections.holders_of(at_server) == RankSet{0, 1});
    connections.close(at_server, 0);
    CHECK(connections.holders_of(at_client) == RankSet{1});
  }
  SUBCASE("but two clients of an outside server are not") {
    connections.open(at_server | kHigherEnd, 2);
    CHECK_FALSE(connections.joins_ranks(at_client));
  }
  SUBCASE("nor is an end that has its match already") {
    connections.open(at_server, 0);
    connections.open(at_server | kHigherEnd, 2);
    CHECK_FALSE(connections.joins_ranks(at_client));
    CHECK(connections.holders_of(at_server) == RankSet{0, 2});
  }
}

}  // namespace
}  // namespace rankwatch
