// Messages on a TCP connection, encrypted, between two ends that trust each other's keys. All calls block.
// docs/daemon.md describes the protocol, which later releases must keep.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "common/base/duration.h"
#include "common/base/unique_fd.h"
#include "launcher/members/auth/identity.h"

namespace rankwatch {

class SecureSocket {
 public:
  enum class Side { calling, answering };

  // Throws Error if the other end does not prove a trusted key within a few seconds.
  SecureSocket(UniqueFd socket, const Identity& identity, Side side);

  // One thread may send while another receives.
  [[nodiscard]] bool send(std::string_view message);
  // Nothing at the end, or after a forgery.
  std::optional<std::string> receive();

  // The connection ends once the other side has been silent for this long.
  void keep_alive(Millis timeout) const;
  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  UniqueFd socket_;
  Key sending_key_{};
  Key receiving_key_{};
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
};

// Joins the connection to a local socket until either closes. What `errors_in` gives comes out of the other side's
// `errors_out`; either may be closed.
void relay(const std::shared_ptr<SecureSocket>& connection, UniqueFd stream, UniqueFd errors_in = {},
           UniqueFd errors_out = {});

}  // namespace rankwatch
