// The agent's end of rejoin.h: the Unix socket at which a later session hands it a coordinator's Bootstrap line.
#pragma once

#include <list>

#include "common/base/event_loop.h"
#include "common/base/unique_fd.h"
#include "common/wire/messages.h"

namespace rankwatch {

class RejoinListener {
 public:
  // The socket then stands for that session's standard input and output.
  using OnOffer = std::function<void(const Bootstrap& offer, UniqueFd socket)>;

  RejoinListener(EventLoop& loop, const Bootstrap& bootstrap, OnOffer on_offer);

 private:
  struct Session {
    UniqueFd socket;
    std::string line;
    Subscription reading;
  };

  void accept();

  EventLoop& loop_;
  OnOffer on_offer_;
  UniqueFd listener_;
  Subscription accepting_;
  std::list<Session> sessions_;
};

}  // namespace rankwatch
