#include <algorithm>
#include <random>

#include "common/base/error.h"
#include "common/base/spool.h"
#include "common/wire/link.h"
#include "common/wire/messages.h"
#include "common/wire/transport.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

TEST_CASE("a link delivers each message once and in order, though a third of its packets are lost") {
  std::mt19937 random{1};  // NOLINT(cert-msc51-cpp): the same losses every time
  std::deque<std::string> forth;
  std::deque<std::string> back;
  const auto lossy = [&](std::deque<std::string>& queue) {
    return [&](std::string_view packet) {
      if (random() % 3 != 0) queue.emplace_back(packet);
    };
  };
  Link sender{lossy(forth)};
  Link receiver{lossy(back)};
  Strings sent;
  Strings received;
  for (int round = 0; round < 100000 && (sent.size() < 300 || !sender.all_acknowledged()); ++round) {
    if (sent.size() < 300) sender.send(sent.emplace_back(std::to_string(round)));
    sender.beat();
    receiver.beat();
    for (const auto& packet : std::exchange(forth, {})) {
      if (const auto message = receiver.receive(packet)) received.push_back(*message);
    }
    for (const auto& packet : std::exchange(back, {})) sender.receive(packet);
  }
  CHECK(received == sent);
}

TEST_CASE("a link compresses a long message that repeats itself, and refuses one that is damaged") {
  std::string packet;
  Link sender{[&](std::string_view sent) { packet = sent; }};
  Link receiver{[](std::string_view) {}};
  std::string lines;
  for (int step = 0; step < 5000; ++step) lines += "the loss is still the same at step " + std::to_string(step) + "\n";
  sender.send(lines);
  CHECK(packet.size() < lines.size() / 2);
  CHECK_THROWS_AS(receiver.receive(packet.substr(0, packet.size() - 1)), Error);
  CHECK(receiver.receive(packet) == lines);

  std::string noise(20000, '\0');
  std::generate(noise.begin(), noise.end(), std::mt19937{1});  // NOLINT(cert-msc51-cpp)
  sender.send(noise);
  CHECK(receiver.receive(packet) == noise);
}

TEST_CASE("a link that restarts gives a new peer just what the old one has not acknowledged") {
  std::deque<std::string> packets;
  Link sender{[&](std::string_view packet) { packets.emplace_back(packet); }};
  Link first{[&](std::string_view packet) { sender.receive(packet); }};
  sender.send("stored");
  first.receive(packets.back());
  first.beat();
  sender.send("not stored");
  sender.restart();
  packets.clear();
  sender.send("later");
  Link second{[&](std::string_view packet) { sender.receive(packet); }};
  Strings received;
  for (; !packets.empty(); packets.pop_front()) {
    if (const auto message = second.receive(packets.front())) received.push_back(*message);
  }
  CHECK(received == Strings{"not stored", "later"});
}

TEST_CASE("a sender keeps a message that has arrived until it is acknowledged") {
  std::string packet;
  Link sender{[&](std::string_view sent) { packet = sent; }};
  Link receiver{[&](std::string_view sent) { sender.receive(sent); }};
  sender.send("record");
  CHECK(receiver.receive_unacknowledged(packet) == "record");
  receiver.beat();
  CHECK_FALSE(sender.all_acknowledged());
  receiver.acknowledge(6);
  receiver.beat();
  CHECK(sender.all_acknowledged());
}

TEST_CASE("a ping is answered once, and a beat is not") {
  std::string packet;
  int answers = 0;
  Link sender{[&](std::string_view sent) { packet = sent; }};
  Link receiver{[&](std::string_view) { ++answers; }};
  sender.ping();
  receiver.receive(packet);
  CHECK(answers == 1);
  sender.beat();
  receiver.receive(packet);
  CHECK(answers == 1);
}

TEST_CASE("the router admits the run's key and no other") {
  EventLoop loop;
  const auto ours = make_key_pair();
  const auto agents = make_key_pair();
  Strings heard;
  Router router{loop, ours, agents.public_key, [&](const std::string& peer, std::string_view) {
                  heard.push_back(peer);
                  if (heard.size() == 50) loop.stop();
                }};
  const auto endpoint = "ipc://@rankwatch-test-" + random_hex(8);
  router.bind(endpoint);
  Dealer stranger{loop, "stranger", make_key_pair(), ours.public_key, [](std::string_view) {}};
  Dealer agent{loop, "agent", agents, ours.public_key, [](std::string_view) {}};
  const auto sending = loop.every(2ms, [&] {
    stranger.send("x");
    agent.send("x");
  });
  stranger.connect(endpoint);
  agent.connect(endpoint);
  const auto deadline = loop.after(60s, [&] { loop.stop(); });
  loop.run();
  CHECK(heard.size() >= 50);
  CHECK(heard == Strings(heard.size(), "agent"));
}

TEST_CASE("messages carry any bytes") {
  const std::string bytes{"\0\xff\n", 3};
  CHECK(std::get<Output>(decode_reply(encode(Reply{Output{.bytes = bytes}}))).bytes == bytes);
  CHECK(error_of([] { decode_order("nonsense"); }) != "no error");
}

TEST_CASE("a full spool keeps its head and its tail, and accounts for the rest") {
  Strings dropped;
  Spool spool{[&](const std::string& message) { dropped.push_back(message); }, {.memory = 40, .disk = 100}};
  for (int number = 1000; number < 1100; ++number) spool.push(std::to_string(number));
  Strings kept;
  while (const auto message = spool.pop()) kept.push_back(*message);
  CHECK(std::is_sorted(kept.begin(), kept.end()));
  CHECK(kept.front() == "1000");
  CHECK(kept.back() == "1099");
  CHECK_FALSE(dropped.empty());
  CHECK(kept.size() + dropped.size() == 100);
}

}  // namespace
}  // namespace rankwatch
