#include "diagnostics/import/parsers/ras_reply.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>

#include "common/base/json.h"

namespace rankwatch {
namespace {

// The ranks that have launched an operation equally often. The text lists those of small groups only.
struct Tally {
  int size = 0;
  std::vector<RasRank> ranks;
};
using Tallies = std::map<std::int64_t, Tally>;

void add_once(std::vector<RasRank>& ranks, const RasRank& rank) {
  const auto is_same = [&](const RasRank& other) {
    return other.pid == rank.pid && other.host == rank.host && other.rank == rank.rank;
  };
  if (ranks.size() < 4096 && std::none_of(ranks.begin(), ranks.end(), is_same)) ranks.push_back(rank);
}

void compare(const Tallies& tallies, RasReply& reply) {
  const auto most = std::max_element(tallies.rbegin(), tallies.rend(),
                                     [](const auto& a, const auto& b) { return a.second.size < b.second.size; });
  for (const auto& [count, tally] : tallies) {
    if (count == most->first) continue;
    for (const auto& rank : tally.ranks) add_once(count < most->first ? reply.behind : reply.ahead, rank);
  }
}

RasReply from_json(std::string text) {
  // NCCL 2.28 leaves out this comma.
  RE2::GlobalReplace(&text, R"(("nvml_dev": -?\d+)(\s+"))", R"(\1,\2)");
  const auto rank_of = [](const json::Json& entry) {
    return RasRank{entry.value("rank", 0), entry.value("pid", 0), printable(entry.value("host", ""))};
  };
  RasReply reply;
  const auto whole = json::parsed(text);
  for (const auto& communicator : whole.at("communicators")) {
    std::map<std::string, Tallies> operations;
    for (const auto& entry : communicator.at("ranks")) {
      if (entry.at("status").value("async_error", 0) != 0) add_once(reply.failed, rank_of(entry));
      for (const auto& count : entry.at("collective_counts").items()) {
        auto& tally = operations[count.key()][count.value().get<std::int64_t>()];
        ++tally.size;
        tally.ranks.push_back(rank_of(entry));
      }
    }
    for (const auto& [operation, tallies] : operations) compare(tallies, reply);
    for (const auto& entry : communicator.value("missing_ranks", json::Json::array()))
      add_once(reply.missing, rank_of(entry));
  }
  return reply;
}

RasReply from_text(std::string_view text) {
  static const RE2 group{
      R"(^\s*(?:(\d+) ranks have|Rank \d+ has) (?:launched up to operation (\d+)|not launched any))"};
  static const RE2 member{R"(^\s*Rank (\d+) .*-- GPU .* process (\d+) on node (\S+))"};
  RasReply reply;
  Tallies tallies;
  std::vector<RasRank>* listed = nullptr;
  for (const auto& line : split(printable(text) + "\n#", "\r\n")) {
    std::string size;
    std::string count;
    if (trim(line).starts_with('#') || contains(line, "Communicator ranks have")) {
      compare(std::exchange(tallies, {}), reply);
      listed = line.ends_with(" INCOMPLETE") ? &reply.missing : line.ends_with(" ERROR") ? &reply.failed : nullptr;
    } else if (RE2::PartialMatch(line, group, &size, &count)) {
      auto& tally = tallies[parse_number<std::int64_t>(count).value_or(0)];
      tally.size = parse_number<int>(size).value_or(1);
      listed = &tally.ranks;
    }
    if (RasRank rank; listed != nullptr && RE2::PartialMatch(line, member, &rank.rank, &rank.pid, &rank.host))
      add_once(*listed, rank);
  }
  return reply;
}

}  // namespace

std::optional<RasReply> parse_ras_reply(std::string_view reply) {
  if (contains_any(reply, {"Communicators...", "Communicator ranks have different", "Missing communicator data"}))
    return from_text(reply);
  if (!contains(reply, "\"communicators\"") || !contains(reply, "{")) return std::nullopt;
  try {
    return from_json(std::string{reply.substr(reply.find('{'))});
  } catch (const json::Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace rankwatch
