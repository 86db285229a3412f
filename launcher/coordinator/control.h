// The private socket in a run directory, through which other commands reach a live run. Where the directory's file
// system cannot hold a socket, an abstract one stands in.
//
// A client sends one word and a line end, and gets one line back: for "sync" once all evidence is on disk, for "stacks"
// the number of a new snapshot, for "stop" and "kill" once the job has ended.
#pragma once

#include <list>
#include <optional>

#include "common/base/stream.h"

namespace rankwatch {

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

  EventLoop& loop_;
  OnRequest on_request_;
  UniqueFd directory_;
  UniqueFd listener_;
  Subscription accepting_;
  std::list<Client> clients_;
};

// Nothing if no coordinator serves the directory. Throws Error if one does, and does not answer in time.
std::optional<std::string> ask_coordinator(const std::string& directory, const std::string& request, Millis timeout);

}  // namespace rankwatch
