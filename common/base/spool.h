// A queue of messages whose writer never waits for its reader.
//
// A backlog goes to memory, then to a nameless file on a local disk. When that is full too, the oldest messages (the
// head) and the newest (the tail) are kept, and those between are handed to `on_drop`. Messages that have to wait
// are compressed, and the limits count them as they are stored.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "common/base/unique_fd.h"

namespace rankwatch {

struct SpoolLimits {
  std::size_t memory = 4 << 20;  // for the head, and again for the tail
  std::size_t disk = std::size_t{1} << 30;
};

class Spool {
 public:
  using OnDrop = std::function<void(const std::string&)>;

  explicit Spool(OnDrop on_drop, SpoolLimits limits = {});

  void push(std::string message);
  std::optional<std::string> pop();
  [[nodiscard]] bool empty() const { return !first_ && head_.bytes == 0 && read_at_ == write_at_ && tail_.bytes == 0; }

 private:
  struct Queue {
    std::deque<std::string> messages;
    std::size_t bytes = 0;

    void push(std::string message);
    std::string pop();
  };

  bool spill(const std::string& message);
  std::string unspill();

  OnDrop on_drop_;
  SpoolLimits limits_;
  std::optional<std::string> first_;  // as it came, since it is mostly taken at once
  Queue head_;
  UniqueFd file_;
  std::size_t read_at_ = 0;
  std::size_t write_at_ = 0;
  Queue tail_;
};

}  // namespace rankwatch
