#include "launcher/members/auth/secure_socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sodium.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/framing.h"

namespace rankwatch {
namespace {

constexpr std::string_view kGreeting = "rankwatch/1\n";
constexpr std::size_t kLongestSealedMessage = 4 << 20;
constexpr char kStream = 'o';
constexpr char kErrors = 'e';

using Nonce = std::array<unsigned char, crypto_secretbox_NONCEBYTES>;

Nonce nonce_of(std::uint64_t count) {
  Nonce nonce{};
  std::memcpy(nonce.data(), &count, sizeof count);
  return nonce;
}

std::string bytes_of(const Key& key) { return {key.begin(), key.end()}; }
const unsigned char* raw(std::string_view bytes) { return reinterpret_cast<const unsigned char*>(bytes.data()); }
unsigned char* raw(std::string& bytes) { return reinterpret_cast<unsigned char*>(bytes.data()); }

std::optional<std::string> read_exactly(int socket, std::size_t size) {
  std::string bytes(size, '\0');
  for (std::size_t done = 0; done < size;) {
    const auto count = ::recv(socket, bytes.data() + done, size - done, 0);
    if (count <= 0 && (count == 0 || errno != EINTR)) return std::nullopt;
    done += std::max<ssize_t>(count, 0);
  }
  return bytes;
}

void set_timeout(int socket, int seconds) {
  const timeval limit{.tv_sec = seconds};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) ::setsockopt(socket, SOL_SOCKET, option, &limit, sizeof limit);
}

std::string shared_by(const Key& secret_key, std::string_view public_key) {
  Key shared{};
  if (crypto_scalarmult(shared.data(), secret_key.data(), raw(public_key)) != 0) throw Error{"its key is not valid"};
  return bytes_of(shared);
}

}  // namespace

SecureSocket::SecureSocket(UniqueFd socket, const Identity& identity, Side side) : socket_{std::move(socket)} {
  const bool calls = side == Side::calling;
  set_timeout(fd(), calls ? 30 : 5);
  Key fresh_secret{};
  Key fresh_public{};
  crypto_box_keypair(fresh_public.data(), fresh_secret.data());
  const auto ours = std::string{kGreeting} + bytes_of(identity.public_key) + bytes_of(fresh_public);
  const auto theirs = !calls || write_all(fd(), ours) ? read_exactly(fd(), ours.size()) : std::nullopt;
  if (!theirs) throw Error{"it did not accept our key"};
  if (!theirs->starts_with(kGreeting)) throw Error{"it is not rankwatch"};
  const auto their_key = theirs->substr(kGreeting.size(), sizeof(Key));
  const auto their_fresh = theirs->substr(kGreeting.size() + sizeof(Key));
  if (std::none_of(identity.trusted.begin(), identity.trusted.end(),
                   [&](const Key& key) { return bytes_of(key) == their_key; }))
    throw Error{"its key is not an authorised one"};
  if (!calls && !write_all(fd(), ours)) throw os_error("it hung up");
  // Triple Diffie-Hellman: each side's lasting key with the other's fresh one, and the fresh ones together.
  const auto by_us = shared_by(identity.secret_key, their_fresh);
  const auto by_them = shared_by(fresh_secret, their_key);
  const auto material = (calls ? ours + *theirs + by_us + by_them : *theirs + ours + by_them + by_us) +
                        shared_by(fresh_secret, their_fresh);
  std::array<unsigned char, 2 * sizeof(Key)> keys{};
  crypto_generichash(keys.data(), keys.size(), raw(material), material.size(), nullptr, 0);
  std::memcpy((calls ? sending_key_ : receiving_key_).data(), keys.data(), sizeof(Key));
  std::memcpy((calls ? receiving_key_ : sending_key_).data(), keys.data() + sizeof(Key), sizeof(Key));
  if ((calls && !send("")) || !receive() || (!calls && !send(""))) throw Error{"it did not prove its key"};
  set_timeout(fd(), 0);
  const int on = 1;
  ::setsockopt(fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

bool SecureSocket::send(std::string_view message) {
  std::string box(message.size() + crypto_secretbox_MACBYTES, '\0');
  crypto_secretbox_easy(raw(box), raw(message), message.size(), nonce_of(sent_++).data(), sending_key_.data());
  return write_all(fd(), framed(box));
}

std::optional<std::string> SecureSocket::receive() {
  std::uint32_t length = 0;
  if (const auto head = read_exactly(fd(), sizeof length)) std::memcpy(&length, head->data(), sizeof length);
  const auto longest = received_ == 0 ? crypto_secretbox_MACBYTES : kLongestSealedMessage;
  const auto box = length >= crypto_secretbox_MACBYTES && length <= longest ? read_exactly(fd(), length) : std::nullopt;
  if (!box) return std::nullopt;
  std::string message(length - crypto_secretbox_MACBYTES, '\0');
  if (crypto_secretbox_open_easy(raw(message), raw(std::string_view{*box}), length, nonce_of(received_++).data(),
                                 receiving_key_.data()) != 0)
    return std::nullopt;
  return message;
}

void SecureSocket::keep_alive(Millis timeout) const {
  const int on = 1;
  const int seconds = 10;
  const auto limit = static_cast<int>(std::min<Millis>(timeout, 24h).count());
  ::setsockopt(fd(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  for (const int option : {TCP_KEEPIDLE, TCP_KEEPINTVL})
    ::setsockopt(fd(), IPPROTO_TCP, option, &seconds, sizeof seconds);
  ::setsockopt(fd(), IPPROTO_TCP, TCP_USER_TIMEOUT, &limit, sizeof limit);
}

void relay(const std::shared_ptr<SecureSocket>& connection, UniqueFd stream, UniqueFd errors_in, UniqueFd errors_out) {
  std::thread inbound{[&] {
    while (const auto message = connection->receive()) {
      if (message->empty()) continue;
      const bool is_stream = message->front() == kStream;
      if (!write_all((is_stream ? stream : errors_out).get(), std::string_view{*message}.substr(1)) && is_stream) break;
    }
    ::shutdown(stream.get(), SHUT_RDWR);
  }};
  // Errors come first, so that last words are sent before the end.
  std::array sources{pollfd{errors_in.get(), POLLIN}, pollfd{stream.get(), POLLIN}};
  while (::poll(sources.data(), sources.size(), -1) >= 0 || errno == EINTR) {
    const bool has_errors = sources[0].revents != 0;
    if (!has_errors && sources[1].revents == 0) continue;
    const auto bytes = read_some(sources[has_errors ? 0 : 1].fd).value_or("");
    if (has_errors && bytes.empty()) sources[0].fd = -1;
    if (bytes.empty() ? !has_errors : !connection->send((has_errors ? kErrors : kStream) + bytes)) break;
  }
  ::shutdown(connection->fd(), SHUT_WR);
  inbound.join();
}

}  // namespace rankwatch
