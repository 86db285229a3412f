#include "launcher/guest/meeting_point.h"

#include <fcntl.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/fingerprint.h"
#include "common/base/sockets.h"
#include "common/base/strf.h"
#include "common/records/user_files.h"
#include "launcher/cli/latest_run.h"

namespace rankwatch {
namespace {

// These lie above the ports that the kernel picks, and away from those that people choose for MASTER_PORT.
constexpr int kFirstMeetingPort = 61000;
constexpr int kMeetingPorts = 4000;
constexpr int kPortsOfRun = 4;
constexpr std::size_t kMostHeadAddresses = 6;
constexpr std::size_t kLargestNote = 4096;

Key derived(const Key& key, std::string_view purpose) {
  Key result{};
  crypto_generichash(result.data(), result.size(), reinterpret_cast<const unsigned char*>(purpose.data()),
                     purpose.size(), key.data(), key.size());
  return result;
}

// A note is the head's host name, its addresses, and the seed or "-", on a line each. Another user could plant one, and
// would then be sent our stacks.
std::optional<Strings> read_note(const std::string& path) {
  list_directory(path.substr(0, path.rfind('/')));  // NFS remembers a missing name until its folder is read again
  const auto file = open_file(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0 || status.st_uid != ::geteuid() || (status.st_mode & S_IRWXO) != 0)
    return std::nullopt;
  auto lines = split(read_to_end(file.get(), kLargestNote).value_or(""), "\n");
  return lines.size() == 3 ? std::optional{std::move(lines)} : std::nullopt;
}

Strings own_addresses() {
  Strings addresses;
  for (const auto& interface : own_interfaces()) addresses.push_back(interface.address);
  std::stable_partition(addresses.begin(), addresses.end(),
                        [](const auto& address) { return !contains(address, ":"); });
  addresses.resize(std::min(addresses.size(), kMostHeadAddresses));
  return addresses.empty() ? Strings{"127.0.0.1"} : addresses;
}

}  // namespace

GuestKeys keys_from(const Key& seed) {
  return {key_pair_of(derived(seed, "coordinator")), key_pair_of(derived(seed, "agent"))};
}

Key random_seed() {
  if (sodium_init() < 0) throw Error{"libsodium cannot start"};
  Key seed{};
  randombytes_buf(seed.data(), seed.size());
  return seed;
}

MeetingPoint::MeetingPoint(CopyPlace place, const std::string& build, int port, const std::string& run_folder)
    : place_{std::move(place)}, identity_{strf("{} {}", build, place_.job)} {
  for (int index = 0; index < (port != 0 ? 1 : kPortsOfRun); ++index)
    ports_.push_back(port != 0 ? port
                               : kFirstMeetingPort + static_cast<int>(fingerprint(place_.job) % kMeetingPorts) + index);
  // The copies may know the head by different names, and a note in the run's own folder needs none.
  const auto name = [&](const std::string& head) { return strf("/.meeting-{:016x}", fingerprint(identity_ + head)); };
  notes_ = {run_folder + name(run_folder.ends_with(kRunsFolder) ? place_.head : "")};
  if (!own_variable("HOME").empty() || !own_variable("XDG_STATE_HOME").empty())
    notes_.push_back(state_folder() + name(place_.head));
}

std::optional<Key> MeetingPoint::own_seed() const {
  if (!has_secret() && !file_exists(config_folder() + "/key")) return std::nullopt;
  try {
    return derived(own_identity().secret_key, identity_);
  } catch (const Error&) {
    return std::nullopt;  // a note does as well
  }
}

Key MeetingPoint::open() const {
  const auto own = own_seed();
  const auto seed = own ? *own : random_seed();
  if (has_secret() && !place_.head.empty()) return seed;
  std::string hex(2 * seed.size() + 1, '\0');
  sodium_bin2hex(hex.data(), hex.size(), seed.data(), seed.size());
  const auto note = strf("{}\n{}\n{}\n", own_host_name(), join(own_addresses(), " "), has_secret() ? "-" : hex.c_str());
  for (const auto& path : notes_) {
    try {
      if (make_directories(path.substr(0, path.rfind('/')), 0700)) replace_file(path, note);
    } catch (const Error&) {
      continue;  // the other place may do, and copies that find neither say so
    }
  }
  return seed;
}

void MeetingPoint::close() const {
  for (const auto& path : notes_) ::unlink(path.c_str());
}

MeetingPoint::Directions MeetingPoint::look() const {
  Directions directions{.seed = own_seed()};
  for (const auto& path : notes_) {
    const auto note = read_note(path);
    if (!note) continue;
    directions.addresses = split(note->at(1), " ");
    if (note->at(0) == own_host_name()) directions.addresses.emplace_back("127.0.0.1");
    const auto& hex = note->at(2);
    if (Key seed{}; !has_secret() &&
                    sodium_hex2bin(seed.data(), seed.size(), hex.data(), hex.size(), nullptr, nullptr, nullptr) == 0)
      directions.seed = seed;
    break;
  }
  for (const auto& address : place_.head.empty() ? Strings{} : resolve_host(place_.head)) {
    auto& known = directions.addresses;
    if (std::find(known.begin(), known.end(), address) == known.end()) known.push_back(address);
  }
  return directions;
}

}  // namespace rankwatch
