// The keys by which daemons, and launchers that join one run, know each other.
#pragma once

#include <array>
#include <string>
#include <vector>

namespace rankwatch {

using Key = std::array<unsigned char, 32>;

struct Identity {
  Key secret_key{};
  Key public_key{};
  std::vector<Key> trusted;  // its own, and those in authorized_keys
};

// From RANKWATCH_SECRET, else from the user's key file. Throws Error, which says how to make one.
Identity own_identity();

// Whether RANKWATCH_SECRET was set.
bool has_secret();

// Takes RANKWATCH_SECRET out of the environment, so that no child inherits it.
void hide_secret();

// Makes the key file unless there is one. Returns its line for another machine's authorized_keys. Throws Error.
std::string make_key_file();

}  // namespace rankwatch
