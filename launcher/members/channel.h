// Starts a keeper on a node, directly, over SSH or through its daemon, and holds its standard streams. Where the agent
// cannot reach the coordinator's port, they become the tunnel for its ZeroMQ stream.
#pragma once

#include <deque>

#include "common/base/children.h"
#include "common/base/error.h"
#include "common/base/stream.h"
#include "common/wire/messages.h"
#include "launcher/members/auth/identity.h"
#include "launcher/members/bundle_upload.h"
#include "launcher/members/ssh/ssh_config.h"

namespace rankwatch {

// What the channels of a run share.
struct Starter {
  EventLoop& loop;
  Children& children;
  Bundle bundle;
  SshOptions ssh_options;
  std::string router_socket;  // the coordinator's Unix socket, for tunnels
  int daemon_port = 0;        // 0: by SSH
  Identity identity;
  int proxy_handshakes = 0;
};

struct Job;
Starter starter_for(EventLoop& loop, Children& children, const Job& job);

class Channel {
 public:
  struct Ending {
    Error error;
    bool node_lost = false;   // the keeper said that the node's ranks are gone
    bool is_refused = false;  // the agent obeys another coordinator
  };
  using OnEnd = std::function<void(const Ending&)>;

  // Without a target the keeper starts on this machine. `on_end` is called once, later; it may destroy the channel.
  Channel(Starter& starter, Host host, std::optional<SshTarget> target, Bootstrap bootstrap, OnEnd on_end);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  [[nodiscard]] bool has_closed() const { return closed_; }

 private:
  struct FarEnds {
    UniqueFd stream;
    UniqueFd errors;
  };

  FarEnds open_streams();
  void start_process(const Strings& command);
  void start_with_libssh2();
  void start_through_daemon();
  void start_with_system_ssh(const Error& otherwise);
  void on_output(std::string_view bytes);
  void on_errors(std::string_view bytes);
  void obey(std::string_view notice);
  void upload();
  void open_tunnel();
  void on_closed();
  void end(Ending ending);
  void end_proxy_handshake();

  Starter& starter_;
  Host host_;
  std::optional<SshTarget> target_;
  Bootstrap bootstrap_;
  OnEnd on_end_;
  Lifetime lifetime_;
  UniqueFd stream_;
  UniqueFd errors_;
  std::optional<StreamWriter> writer_;
  std::string_view unsent_;  // of the bundle
  std::optional<Splice> tunnel_;
  Subscription reading_output_;
  Subscription reading_errors_;
  Subscription next_step_;
  std::string output_;
  std::string error_text_;
  pid_t ssh_process_ = 0;
  bool in_proxy_handshake_ = false;
  bool running_ = false;
  bool closed_ = false;
  bool ended_ = false;
};

}  // namespace rankwatch
