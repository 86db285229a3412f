#include "launcher/members/auth/identity.h"

#include <fcntl.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "common/records/user_files.h"

namespace rankwatch {
namespace {

constexpr auto kSecretVariable = "RANKWATCH_SECRET";
constexpr std::string_view kKeyKind = "rankwatch-x25519";

std::string secret;

std::string key_file() { return config_folder() + "/key"; }

std::string hex_of(const Key& key) {
  std::string text;
  for (const auto byte : key) text += strf("{:02x}", byte);
  return text;
}

Key key_of(std::string_view hex, const std::string& place) {
  Key key{};
  std::size_t length = 0;
  if (sodium_hex2bin(key.data(), key.size(), hex.data(), hex.size(), nullptr, &length, nullptr) != 0 ||
      length != key.size())
    throw Error{place + " is no key"};
  return key;
}

// Nothing if there is no such file.
std::optional<std::string> read_private(const std::string& path, mode_t forbidden) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  if ((status.st_mode & forbidden) != 0) throw Error{path + " is open to other users", "run `chmod 600` on it"};
  auto content = read_file(path, 1 << 20);
  if (!content) throw os_error("cannot read " + path);
  return content;
}

Identity identity_of(const Key& secret_key) {
  Identity identity{.secret_key = secret_key};
  crypto_scalarmult_base(identity.public_key.data(), secret_key.data());
  identity.trusted = {identity.public_key};
  return identity;
}

// Slowly, since the public key can be overheard, and the secret may be short.
Key key_from_secret() {
  constexpr std::array<unsigned char, crypto_pwhash_SALTBYTES> kSalt{"rankwatch key 1"};
  Key key{};
  if (crypto_pwhash(key.data(), key.size(), secret.data(), secret.size(), kSalt.data(), 2, 32 << 20,
                    crypto_pwhash_ALG_ARGON2ID13) != 0)
    throw Error{"there is not enough memory to make a key"};
  return key;
}

}  // namespace

void hide_secret() {
  char* value = std::getenv(kSecretVariable);
  if (value == nullptr) return;
  secret = value;
  std::memset(value, 'x', secret.size());  // /proc shows the environment that a process started with
  ::unsetenv(kSecretVariable);
}

bool has_secret() { return !secret.empty(); }

Identity own_identity() {
  if (sodium_init() < 0) throw Error{"libsodium cannot start"};
  if (!secret.empty()) {
    static const auto kFromSecret = identity_of(key_from_secret());
    return kFromSecret;
  }
  const auto content = read_private(key_file(), S_IRWXG | S_IRWXO);
  if (!content) {
    throw Error{"the nodes need a key to know each other by, and there is none",
                "run `rankwatch agent keygen` once if they share a home, or give them all the same long, random "
                "RANKWATCH_SECRET"};
  }
  auto identity = identity_of(key_of(trim(*content), key_file()));
  const auto list = config_folder() + "/authorized_keys";
  for (const auto& line : split(read_private(list, S_IWGRP | S_IWOTH).value_or(""), "\r\n")) {
    const auto words = split(line.substr(0, line.find('#')), " \t");
    if (!words.empty())
      identity.trusted.push_back(key_of(words.size() > 1 && words[0] == kKeyKind ? words[1] : "", "a line of " + list));
  }
  return identity;
}

std::string make_key_file() {
  if (sodium_init() < 0 || !make_directories(config_folder(), 0700)) throw os_error("cannot make " + config_folder());
  Key key{};
  randombytes_buf(key.data(), key.size());
  const auto file = open_file(key_file(), O_WRONLY | O_CREAT | O_EXCL);
  if (file ? !write_all(file.get(), hex_of(key) + "\n") : errno != EEXIST) throw os_error("cannot write " + key_file());
  const auto identity = identity_of(key_of(trim(read_private(key_file(), S_IRWXG | S_IRWXO).value_or("")), key_file()));
  return strf("{} {} {}\n", kKeyKind, hex_of(identity.public_key), own_host_name());
}

}  // namespace rankwatch
