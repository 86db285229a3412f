// The agent's way to its coordinator, as the parts that send evidence see it.
#pragma once

#include <string>

namespace rankwatch {

class ReplyChannel {
 public:
  virtual ~ReplyChannel() = default;

  virtual void send(std::string encoded_reply) = 0;
  // Whether bulk data may be sent now.
  [[nodiscard]] virtual bool has_credit() const = 0;
  // The bytes that have not been acknowledged.
  [[nodiscard]] virtual std::size_t backlog() const = 0;
  // Whether the job outlives its coordinator, and that is silent.
  [[nodiscard]] virtual bool is_unheard() const = 0;
};

}  // namespace rankwatch
