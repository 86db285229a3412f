#include "launcher/members/ssh/ssh_client.h"

#include <libssh2.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <semaphore>
#include <thread>

#include "common/base/files.h"
#include "common/base/strf.h"
#include "launcher/members/ssh/known_hosts.h"

namespace rankwatch {
namespace {

// Before 1.11, libssh2 signs RSA with SHA-1, which servers refuse.
constexpr bool kHasRsa = LIBSSH2_VERSION_NUM >= 0x010b00;
constexpr int kMostHandshakes = 64;

struct Unsupported : Error {
  using Error::Error;
};

template <auto Release>
struct Releaser {
  template <typename Handle>
  void operator()(Handle* handle) const {
    Release(handle);
  }
};

void turn_on(int socket, int level, int option) {
  const int on = 1;
  ::setsockopt(socket, level, option, &on, sizeof on);
}

UniqueFd connect_once(const SshTarget& target) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = ::getaddrinfo(target.host_name.c_str(), std::to_string(target.port).c_str(), &hints, &found);
      code != 0) {
    throw Error{strf("the name {} does not resolve: {}", target.host_name, ::gai_strerror(code)),
                "check its spelling, or give its address"};
  }
  const std::unique_ptr<addrinfo, Releaser<::freeaddrinfo>> addresses{found};
  int error = 0;
  for (const auto* address = found; address != nullptr; address = address->ai_next) {
    UniqueFd socket{::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
    error = socket && ::connect(socket.get(), address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
    if (error == EINPROGRESS) {
      pollfd writable{.fd = socket.get(), .events = POLLOUT};
      socklen_t size = sizeof error;
      error = ETIMEDOUT;
      if (::poll(&writable, 1, static_cast<int>(target.connect_timeout.count())) > 0)
        ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    }
    if (error != 0) continue;
    turn_on(socket.get(), IPPROTO_TCP, TCP_NODELAY);
    turn_on(socket.get(), SOL_SOCKET, SO_KEEPALIVE);
    return socket;
  }
  throw Error{strf("cannot connect to {} port {}: {}", target.host_name, target.port, errno_text(error)),
              "check that it is up and runs sshd there; --ssh-port sets another port"};
}

// A second apart, as ssh does. The name is looked up each time, since a pod's resolves only once the pod is up.
UniqueFd connect_to(const SshTarget& target) {
  for (int attempt = 1;; ++attempt) {
    try {
      return connect_once(target);
    } catch (const Error&) {
      if (attempt >= target.connection_attempts) throw;
    }
    std::this_thread::sleep_for(1s);
  }
}

// Without a prompt acknowledgement, sshd sits on small replies for 40 ms.
ssize_t receive(libssh2_socket_t socket, void* buffer, std::size_t length, int flags, void** /*context*/) {
  const auto count = ::recv(socket, buffer, length, flags);
  if (count < 0) return -errno;
  turn_on(socket, IPPROTO_TCP, TCP_QUICKACK);
  return count;
}

// libssh2 cannot read while a packet is half sent, so none ever is.
ssize_t send_whole(libssh2_socket_t socket, const void* buffer, std::size_t length, int /*flags*/, void** /*context*/) {
  return write_all(socket, {static_cast<const char*>(buffer), length}) ? static_cast<ssize_t>(length) : -errno;
}

std::string public_half(const std::string& identity) { return read_file(identity + ".pub").value_or(""); }

bool is_usable(const std::string& identity) {
  return file_exists(identity) &&
         (kHasRsa || !(identity.ends_with("id_rsa") || public_half(identity).starts_with("ssh-rsa")));
}

class Client {
 public:
  Client(const SshTarget& target, const std::string& command) : target_{target} {
    static std::once_flag initialised;
    std::call_once(initialised, [] { libssh2_init(0); });
    socket_ = connect_to(target);
    session_.reset(libssh2_session_init());
    libssh2_session_set_timeout(session(), target.connect_timeout.count());
    set_callback(LIBSSH2_CALLBACK_RECV, receive);
    set_callback(LIBSSH2_CALLBACK_SEND, send_whole);
    shake_hands();
    if (!log_in_by_agent() && !log_in_by_file()) {
      const auto error = login_error(target);
      throw Unsupported{error.what(), error.hint()};
    }
    channel_ = libssh2_channel_open_session(session());
    if (channel_ == nullptr || libssh2_channel_exec(channel_, command.c_str()) != 0)
      throw Error{"sshd would not run a command: " + last_error()};
    libssh2_session_set_blocking(session(), 0);
  }

  void copy(int stream, int errors) {
    std::string unsent;
    while (true) {
      const auto received = copy_out(0, stream) + copy_out(SSH_EXTENDED_DATA_STDERR, errors);
      const auto sent = unsent.empty() ? 0 : checked(libssh2_channel_write(channel_, unsent.data(), unsent.size()));
      unsent.erase(0, sent);
      if (received + sent > 0) continue;
      if (broken_ || libssh2_channel_eof(channel_) == 1) return;
      // A write may have taken incoming packets off the socket, where poll would no longer see them.
      if (libssh2_poll_channel_read(channel_, 0) == 1) continue;

      std::array watched{pollfd{.fd = socket_.get(), .events = POLLIN},
                         pollfd{.fd = stream, .events = static_cast<short>(unsent.empty() ? POLLIN : 0)}};
      ::poll(watched.data(), watched.size(), 1000);
      if (watched[1].revents == 0) continue;
      const auto more = unsent.empty() ? read_some(stream) : "";
      if (more && more->empty()) return;
      unsent = more.value_or("");
    }
  }

 private:
  LIBSSH2_SESSION* session() { return session_.get(); }

  template <typename Function>
  void set_callback(int which, Function* function) {
#if LIBSSH2_VERSION_NUM >= 0x010b01
    libssh2_session_callback_set2(session(), which, reinterpret_cast<libssh2_cb_generic*>(function));
#else
    libssh2_session_callback_set(session(), which, reinterpret_cast<void*>(function));
#endif
  }

  std::string last_error() {
    char* text = nullptr;
    libssh2_session_last_error(session(), &text, nullptr, 0);
    return text != nullptr ? text : "";
  }

  void offer(int method, const std::string& keyword, Strings names = {}) {
    if (const char** supported = nullptr; names.empty()) {
      const int count = libssh2_session_supported_algs(session(), method, &supported);
      names.assign(supported, supported + std::max(count, 0));
      libssh2_free(session(), static_cast<void*>(supported));
    }
    // sshd does this one with OpenSSL, and curve25519 with slower code of its own.
    std::stable_partition(names.begin(), names.end(), [](const auto& name) { return name == "ecdh-sha2-nistp256"; });
    // OpenSSH has dropped these from its defaults.
    names = allowed_algorithms(names, "-*-cbc*,arcfour*,*md5*,*ripemd*,*-96,diffie-hellman-*-sha1");
    const auto list = join(allowed_algorithms(names, target_.algorithm_lists.at(keyword)), ",");
    if (libssh2_session_method_pref(session(), method, list.c_str()) != 0)
      throw Unsupported{"libssh2 has none of the " + keyword + " that are needed"};
  }

  void shake_hands() {
    const KnownHosts known{target_};
    auto types = known.key_types();
    if (types.empty())
      types = {"ssh-ed25519", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521", "ssh-rsa"};
    for (auto& type : types) type = type == "ssh-rsa" ? "rsa-sha2-512,rsa-sha2-256" : type;
    offer(LIBSSH2_METHOD_HOSTKEY, "hostkeyalgorithms", split(join(types, ","), ","));
    offer(LIBSSH2_METHOD_KEX, "kexalgorithms");
    for (const int method : {LIBSSH2_METHOD_CRYPT_CS, LIBSSH2_METHOD_CRYPT_SC}) offer(method, "ciphers");
    for (const int method : {LIBSSH2_METHOD_MAC_CS, LIBSSH2_METHOD_MAC_SC}) offer(method, "macs");

    const int code = libssh2_session_handshake(session(), socket_.get());
    if (code == LIBSSH2_ERROR_TIMEOUT)
      throw Error{strf("its sshd did not answer in {}", format_duration(target_.connect_timeout)),
                  "the node may be overloaded; -o ConnectTimeout=SECONDS waits longer"};
    if (code != 0) throw Unsupported{"the SSH handshake failed: " + last_error()};

    std::size_t size = 0;
    const char* bytes = libssh2_session_hostkey(session(), &size, nullptr);
    const std::string_view key{bytes, size};
    const auto judgement = known.judge(key);
    if (judgement == HostKey::known) return;
    if (judgement != HostKey::revoked && known.has_authority())
      throw Unsupported{"libssh2 cannot check host certificates"};
    if (judgement != HostKey::unknown || target_.new_host_keys == NewHostKeys::refuse)
      throw host_key_error(target_, judgement);
    remember_host_key(target_, key);
  }

  bool log_in_by_agent() {
    if (target_.agent_socket.empty() || target_.identities_only) return false;
    const std::unique_ptr<LIBSSH2_AGENT, Releaser<libssh2_agent_free>> agent{libssh2_agent_init(session())};
    libssh2_agent_set_identity_path(agent.get(), target_.agent_socket.c_str());
    if (libssh2_agent_connect(agent.get()) != 0 || libssh2_agent_list_identities(agent.get()) != 0) return false;
    for (libssh2_agent_publickey* key = nullptr; libssh2_agent_get_identity(agent.get(), &key, key) == 0;) {
      const std::string_view start{reinterpret_cast<const char*>(key->blob), std::min<std::size_t>(key->blob_len, 48)};
      if (contains(start, "-cert-") || (!kHasRsa && contains(start, "ssh-rsa"))) continue;
      if (libssh2_agent_userauth(agent.get(), target_.user.c_str(), key) == 0) return true;
    }
    return false;
  }

  bool log_in_by_file() {
    return std::any_of(target_.identity_files.begin(), target_.identity_files.end(), [&](const std::string& file) {
      return is_usable(file) &&
             libssh2_userauth_publickey_fromfile(session(), target_.user.c_str(), nullptr, file.c_str(), "") == 0;
    });
  }

  std::size_t checked(ssize_t count) {
    broken_ |= count < 0 && count != LIBSSH2_ERROR_EAGAIN;
    return count > 0 ? count : 0;
  }

  std::size_t copy_out(int channel_stream, int fd) {
    const auto count = checked(libssh2_channel_read_ex(channel_, channel_stream, buffer_.data(), buffer_.size()));
    if (write_all(fd, {buffer_.data(), count})) return count;
    broken_ = true;
    return 0;
  }

  const SshTarget& target_;
  UniqueFd socket_;
  std::unique_ptr<LIBSSH2_SESSION, Releaser<libssh2_session_free>> session_;
  LIBSSH2_CHANNEL* channel_ = nullptr;  // the session frees it
  std::array<char, 32768> buffer_{};
  bool broken_ = false;
};

}  // namespace

bool has_usable_key(const SshTarget& target) {
  return !target.agent_socket.empty() ||
         std::any_of(target.identity_files.begin(), target.identity_files.end(), is_usable);
}

Error login_error(const SshTarget& target) {
  return Error{strf("it accepted none of your keys for the user {}", target.user),
               strf("`ssh -o BatchMode=yes {}{}@{} true` must work: copy a key there with ssh-copy-id, and load one "
                    "that has a passphrase with ssh-add",
                    target.port == 22 ? "" : strf("-p {} ", target.port), target.user, target.alias)};
}

std::optional<SshFailure> run_over_ssh(const SshTarget& target, const std::string& command, int stream, int errors) {
  static std::counting_semaphore<kMostHandshakes> handshakes{kMostHandshakes};
  std::optional<Client> client;
  std::optional<SshFailure> failure;
  handshakes.acquire();
  try {
    client.emplace(target, command);
  } catch (const Unsupported& error) {
    failure = {.error = Error{error.what(), error.hint()}, .try_system_ssh = true};
  } catch (const Error& error) {
    failure = {.error = error};
  }
  handshakes.release();
  if (client) client->copy(stream, errors);
  return failure;
}

}  // namespace rankwatch
