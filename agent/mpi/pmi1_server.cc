#include "agent/mpi/pmi1_server.h"

#include <algorithm>
#include <array>
#include <utility>

#include "agent/mpi/pmi2_message.h"
#include "common/base/framing.h"
#include "common/base/sockets.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLongestValue = 1024;
constexpr std::size_t kLongestLine = 64 << 10;
constexpr auto kKey = "pmi1";

// As PMI-2 answers a request for a value.
Environment value_in(const Environment& values, const std::string& key) {
  if (!values.contains(key)) return {{"found", "FALSE"}};
  return {{"found", "TRUE"}, {"value", values.at(key)}};
}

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
  client.reading = read_stream(loop_, client.socket.get(),
                               [this, number = rank.rank](std::string_view bytes) { hear(number, bytes); });
  return std::move(sockets.theirs);
}

void Pmi1Server::hear(Rank rank, std::string_view bytes) {
  auto& client = clients_[rank];
  client.unfinished += bytes;
  for (std::size_t end = 0; !client.speaks_pmi2 && (end = client.unfinished.find('\n')) != std::string::npos;
       client.unfinished.erase(0, end + 1)) {
    if (const auto line = answer(rank, client.unfinished.substr(0, end)); !line.empty())
      client.writer->write("cmd=" + line + "\n");
  }
  while (const auto request = client.speaks_pmi2 ? take_pmi2_message(client.unfinished) : std::nullopt) {
    if (const auto fields = answer_pmi2(rank, *request)) reply(client, *request, *fields);
  }
  if (client.unfinished.size() > kLongestLine) client.unfinished.clear();
}

void Pmi1Server::put(const std::string& key, const std::string& value) {
  values_[key] = value;
  news_ += framed(key) + framed(value);
}

void Pmi1Server::enter_barrier(Rank rank) {
  if (in_barrier_.insert(rank).second && in_barrier_.size() == local_size_)
    handlers_.on_gather({.key = kKey, .bytes = std::exchange(news_, {})});
}

void Pmi1Server::reply(Client& client, const Environment& request, Environment fields) {
  fields.try_emplace("rc", "0");
  if (request.contains("thrid")) fields["thrid"] = request.at("thrid");
  client.writer->write(pmi2_message(variable_of(request, "cmd") + "-response", fields));
}

void Pmi1Server::reply_later(const std::function<std::optional<Environment>(const Environment&)>& answer_of) {
  for (auto& [rank, client] : clients_) {
    for (const auto& request : std::exchange(client.unanswered, {})) {
      const auto fields = answer_of(request);
      fields ? reply(client, request, *fields) : client.unanswered.push_back(request);
    }
  }
}

std::optional<Environment> Pmi1Server::answer_pmi2(Rank rank, Environment request) {
  const auto command = request["cmd"];
  const auto key = request["key"];
  if (command == "fullinit") {
    return Environment{{"pmi-version", "2"},
                       {"pmi-subversion", "0"},
                       {"rank", std::to_string(rank)},
                       {"size", std::to_string(world_size_)},
                       {"appnum", std::to_string(clients_[rank].role)}};
  }
  if (command == "job-getid") return Environment{{"jobid", "rankwatch"}};
  if (command == "info-getjobattr" && key == "universeSize") return value_in({{key, std::to_string(world_size_)}}, key);
  if (command == "kvs-get" || command == "info-getjobattr") return value_in(values_, key);
  if (command == "info-getnodeattr" && (node_values_.contains(key) || request["wait"] != "TRUE"))
    return value_in(node_values_, key);
  if (command == "info-getnodeattr" || command == "kvs-fence") {
    clients_[rank].unanswered.push_back(request);
    if (command == "kvs-fence") enter_barrier(rank);
    return std::nullopt;
  }
  if (command == "abort") {
    handlers_.on_abort(rank, 1);  // the message has no code
    return std::nullopt;
  }
  if (command == "kvs-put") {
    put(key, request["value"]);
  } else if (command == "info-putnodeattr") {
    node_values_[key] = request["value"];
    reply_later([&](const Environment& waiting) {
      const bool wants_it = waiting.at("cmd") == "info-getnodeattr" && waiting.at("key") == key;
      return wants_it ? std::optional{value_in(node_values_, key)} : std::nullopt;
    });
  } else if (command != "finalize") {
    return Environment{{"rc", "-1"},
                       {"errmsg", strf("rankwatch does not offer {}; keep your launcher, and put "
                                       "`rankwatch watch --` before the program",
                                       command)}};
  }
  return Environment{};
}

std::string Pmi1Server::answer(Rank rank, const std::string& line) {
  Environment fields;
  for (const auto& word : split(line, " ")) fields[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  const auto command = fields["cmd"];
  if (command == "init") {
    handlers_.on_connected(rank);
    clients_[rank].speaks_pmi2 = fields["pmi_version"] == "2";
    if (clients_[rank].speaks_pmi2) return "response_to_init pmi_version=2 pmi_subversion=0 rc=0";
    return strf("response_to_init pmi_version=1 pmi_subversion=1 rc={}", fields["pmi_version"] == "1" ? 0 : -1);
  }
  if (command == "get_maxes") return strf("maxes kvsname_max=256 keylen_max=64 vallen_max={}", kLongestValue);
  if (command == "get_appnum") return strf("appnum appnum={}", clients_[rank].role);
  if (command == "get_universe_size") return strf("universe_size size={}", world_size_);
  if (command == "get_my_kvsname") return "my_kvsname kvsname=rankwatch";
  if (command == "finalize") return "finalize_ack";
  if (command == "put") {
    put(fields["key"], fields["value"]);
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
    enter_barrier(rank);
  } else if (!command.empty() || line == "endcmd") {
    // What remains is spawning and publishing names. A request to spawn has many lines, and only its last is answered.
    return strf("{}_result rc=-1 msg=not_supported", command.empty() ? "spawn" : command.substr(0, command.find('_')));
  }
  return {};
}

void Pmi1Server::on(const Gathered& order) {
  if (order.key != kKey) return;
  FrameReader frames;
  frames.add(order.bytes);
  while (const auto key = frames.next()) values_[*key] = frames.next().value_or("");
  for (const Rank rank : std::exchange(in_barrier_, {})) {
    if (!clients_[rank].speaks_pmi2) clients_[rank].writer->write("cmd=barrier_out\n");
  }
  reply_later([](const Environment& waiting) {
    return waiting.at("cmd") == "kvs-fence" ? std::optional{Environment{}} : std::nullopt;
  });
}

}  // namespace rankwatch
