// The private socket in a run directory, through which other commands reach a live run. Where the directory's file
// system cannot hold a socket, an abstract one stands in.
//
// A client sends one line, and reads until the coordinator hangs up. The answer to "sync" comes once all evidence is on
// disk, that to "stacks" is the number of a new snapshot, and that to "stop" and "kill" comes once the job has ended.
// "sync-logs" waits only for the ranks' output. status_request.h and policy_request.h have one more request each.
#pragma once

#include <list>
#include <optional>

#include "common/base/stream.h"

namespace rankwatch {

// The answer to "sync" and "stacks" if the disk has not taken all evidence.
constexpr std::string_view kDiskIsBehind = "behind";

class ControlServer {
 public:
  using Answer = std::function<void(const std::string&)>;
  using OnRequest = std::function<void(const std::string& request, Answer answer)>;

  ControlServer(EventLoop& loop, const std::string& directory, OnRequest on_request);
  // Takes no more clients, and removes the socket.
  void close();

 private:
  struct Client {
    std::shared_ptr<UniqueFd> socket;
    std::string request;
    Subscription reading;
  };

  void accept();
  void send(const UniqueFd& socket, const std::string& answer);

  EventLoop& loop_;
  OnRequest on_request_;
  UniqueFd directory_;
  UniqueFd listener_;
  Subscription accepting_;
  std::list<Client> clients_;
  std::list<StreamWriter> answers_;  // that their clients have not read yet
  Subscription dropping_;
};

// Nothing if no coordinator serves the directory. Throws Error if one does, and does not answer in time.
std::optional<std::string> ask_coordinator(const std::string& directory, const std::string& request, Millis timeout);

}  // namespace rankwatch
