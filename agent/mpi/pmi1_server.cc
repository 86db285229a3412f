#include "agent/mpi/pmi1_server.h"

#include <algorithm>
#include <array>
#include <utility>

#include "common/base/sockets.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLongestValue = 1024;
constexpr std::size_t kLongestLine = 64 << 10;
constexpr auto kKey = "pmi1";

}  // namespace

std::string process_mapping(const std::vector<Node>& node_of_rank) {
  // MPICH repeats a mapping that is shorter than the job.
  auto period = node_of_rank.begin();
  while (period != node_of_rank.end() &&
         (period == node_of_rank.begin() || !std::equal(period, node_of_rank.end(), node_of_rank.begin())))
    ++period;
  std::vector<std::array<std::ptrdiff_t, 3>> blocks;
  for (auto first = node_of_rank.begin(), last = first; first != period; first = last) {
    last = std::find_if(first, period, [&](Node node) { return node != *first; });
    if (!blocks.empty() && blocks.back()[0] + blocks.back()[1] == *first && blocks.back()[2] == last - first) {
      ++blocks.back()[1];
    } else {
      blocks.push_back({*first, 1, last - first});
    }
  }
  std::string text = "(vector";
  for (const auto& [node, nodes, each] : blocks) text += strf(",({},{},{})", node, nodes, each);
  return text.size() < kLongestValue - 1 ? text + ")" : "";
}

Pmi1Server::Pmi1Server(EventLoop& loop, const Start& order, MpiHandlers handlers)
    : loop_{loop},
      handlers_{std::move(handlers)},
      world_size_{order.node_of_rank.size()},
      local_size_{order.ranks.size()} {
  if (const auto mapping = process_mapping(order.node_of_rank); !mapping.empty())
    values_["PMI_process_mapping"] = mapping;
}

UniqueFd Pmi1Server::connect(const RankOrder& rank) {
  auto sockets = make_socket_pair();
  auto& client = clients_[rank.rank] = {.role = rank.role, .socket = std::move(sockets.ours)};
  client.writer = std::make_unique<StreamWriter>(loop_, client.socket.get());
  client.reading = read_stream(loop_, client.socket.get(), [this, &client, number = rank.rank](std::string_view bytes) {
    client.unfinished += bytes;
    for (std::size_t end = 0; (end = client.unfinished.find('\n')) != std::string::npos;
         client.unfinished.erase(0, end + 1)) {
      if (const auto reply = answer(number, client.unfinished.substr(0, end)); !reply.empty())
        client.writer->write("cmd=" + reply + "\n");
    }
    if (client.unfinished.size() > kLongestLine) client.unfinished.clear();
  });
  return std::move(sockets.theirs);
}

std::string Pmi1Server::answer(Rank rank, const std::string& line) {
  Environment fields;
  for (const auto& word : split(line, " ")) fields[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  const auto command = fields["cmd"];
  if (command == "init") {
    handlers_.on_connected(rank);
    return strf("response_to_init pmi_version=1 pmi_subversion=1 rc={}", fields["pmi_version"] == "1" ? 0 : -1);
  }
  if (command == "get_maxes") return strf("maxes kvsname_max=256 keylen_max=64 vallen_max={}", kLongestValue);
  if (command == "get_appnum") return strf("appnum appnum={}", clients_[rank].role);
  if (command == "get_universe_size") return strf("universe_size size={}", world_size_);
  if (command == "get_my_kvsname") return "my_kvsname kvsname=rankwatch";
  if (command == "finalize") return "finalize_ack";
  if (command == "put") {
    values_[fields["key"]] = fields["value"];
    news_ += strf("{} {}\n", fields["key"], fields["value"]);
    return "put_result rc=0 msg=success";
  }
  if (command == "get") {
    const auto found = values_.find(fields["key"]);
    return found != values_.end() ? "get_result rc=0 msg=success value=" + found->second
                                  : "get_result rc=-1 msg=key_not_found value=unknown";
  }
  if (command == "abort") {
    handlers_.on_abort(rank, parse_number<int>(fields["exitcode"]).value_or(1));
  } else if (command == "barrier_in") {
    if (in_barrier_.insert(rank).second && in_barrier_.size() == local_size_)
      handlers_.on_gather({.key = kKey, .bytes = std::exchange(news_, {})});
  } else if (!command.empty() || line == "endcmd") {
    // What remains is spawning and publishing names. A request to spawn has many lines, and only its last is answered.
    return strf("{}_result rc=-1 msg=not_supported", command.empty() ? "spawn" : command.substr(0, command.find('_')));
  }
  return {};
}

void Pmi1Server::on(const Gathered& order) {
  if (order.key != kKey) return;
  for (const auto& line : split(order.bytes, "\n"))
    values_[line.substr(0, line.find(' '))] = line.substr(line.find(' ') + 1);
  for (const Rank rank : std::exchange(in_barrier_, {})) clients_[rank].writer->write("cmd=barrier_out\n");
}

}  // namespace rankwatch
