#include "launcher/members/ssh/known_hosts.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <array>

#include "common/base/files.h"
#include "common/base/random.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::size_t kSha1Size = 20;

const unsigned char* bytes_of(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }
unsigned char* room_in(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

std::string base64(std::string_view bytes) {
  std::string text(bytes.size() * 2 + 5, '\0');
  text.resize(EVP_EncodeBlock(room_in(text), bytes_of(bytes), static_cast<int>(bytes.size())));
  return text;
}

// "|1|salt|HMAC-SHA1 of the name"
std::string hashed_name(const std::string& name, std::string_view salt) {
  std::string digest(kSha1Size, '\0');
  HMAC(EVP_sha1(), salt.data(), static_cast<int>(salt.size()), bytes_of(name), name.size(), room_in(digest), nullptr);
  return strf("|1|{}|{}", base64(salt), base64(digest));
}

bool is_about(const std::string& names, const std::string& name) {
  if (!names.starts_with("|1|")) return matches_patterns(name, split(names, ","));
  const auto parts = split(names, "|");
  if (parts.size() != 3) return false;
  std::string salt(parts[1].size() + kSha1Size, '\0');
  EVP_DecodeBlock(room_in(salt), bytes_of(parts[1]), static_cast<int>(parts[1].size()));
  return names == hashed_name(name, salt.substr(0, kSha1Size));
}

// A key starts with its type, after four bytes of length.
std::string_view type_of(std::string_view key) {
  return key.size() < 4 ? "" : key.substr(4, static_cast<unsigned char>(key[3]));
}

std::string first_file(const SshTarget& target) {
  return target.user_known_hosts.empty() ? "~/.ssh/known_hosts" : shell_quoted(target.user_known_hosts.front());
}

}  // namespace

KnownHosts::KnownHosts(const SshTarget& target) {
  for (const auto& files : {target.user_known_hosts, target.global_known_hosts}) {
    for (const auto& file : files) {
      for (const auto& line : split(read_file(file, kLargestSshFile).value_or(""), "\r\n")) {
        auto words = split(line, " \t");
        if (words.empty() || words[0].starts_with('#')) continue;
        if (!words[0].starts_with('@')) words.insert(words.begin(), "");
        if (words.size() >= 4 && is_about(words[1], target.known_as))
          entries_.push_back({words[0], words[2], words[3]});
      }
    }
  }
}

HostKey KnownHosts::judge(std::string_view key) const {
  const auto text = base64(key);
  auto result = HostKey::unknown;
  for (const auto& entry : entries_) {
    if (entry.marker == "@revoked" && entry.key == text) return HostKey::revoked;
    if (entry.marker.empty() && result != HostKey::known)
      result = entry.key == text ? HostKey::known : HostKey::changed;
  }
  return result;
}

Strings KnownHosts::key_types() const {
  Strings types;
  for (const auto& entry : entries_) {
    if (entry.marker.empty()) types.push_back(entry.type);
  }
  return types;
}

bool KnownHosts::has_authority() const {
  return std::any_of(entries_.begin(), entries_.end(),
                     [](const Entry& entry) { return entry.marker == "@cert-authority"; });
}

void remember_host_key(const SshTarget& target, std::string_view key) {
  if (target.user_known_hosts.empty()) return;
  const auto& path = target.user_known_hosts.front();
  const auto earlier = read_file(path).value_or("");
  const auto name = target.hash_known_hosts ? hashed_name(target.known_as, random_hex(kSha1Size)) : target.known_as;
  const auto line = strf("{}{} {} {}\n", earlier.empty() || earlier.ends_with('\n') ? "" : "\n", name,
                         printable(type_of(key)), base64(key));
  // As with OpenSSH, a file that cannot be written does not stop the connection.
  static_cast<void>(make_directories(path.substr(0, path.rfind('/')), 0700));
  static_cast<void>(write_all(open_file(path, O_WRONLY | O_CREAT | O_APPEND).get(), line));
}

Error host_key_error(const SshTarget& target, HostKey problem) {
  if (problem == HostKey::revoked)
    return Error{"its host key is marked as revoked in known_hosts", "ask its administrator for a new key"};
  if (problem == HostKey::changed) {
    return Error{
        "its host key does not match the one in known_hosts: it was reinstalled, or something else answers in its name",
        strf("if you trust the change, remove the old key with `ssh-keygen -R {} -f {}`{}",
             shell_quoted(target.known_as), first_file(target),
             target.new_host_keys == NewHostKeys::accept
                 ? ". StrictHostKeyChecking=no lets only ssh itself past a changed key; to keep your own launcher and "
                   "its ssh, use `rankwatch watch`"
                 : "")};
  }
  const bool can_scan = !target.through_proxy && contains(target.known_as, target.host_name);
  const auto port = target.port == 22 ? "" : strf("-p {} ", target.port);
  return Error{"its host key is not known",
               can_scan ? strf("add it with `ssh-keyscan {}{} >> {}`", port, target.host_name, first_file(target))
                        : strf("add it with `ssh -o StrictHostKeyChecking=accept-new {}{} true`", port, target.alias)};
}

}  // namespace rankwatch
