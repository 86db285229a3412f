// How the copies of `watch` come by the same keys and the head's address.
//
// All keys of a run follow from one seed. With RANKWATCH_SECRET or the user's key file, each copy can work that out.
// Else the head makes one up. The head leaves what the others cannot know in a note, both in the user's home and in the
// folder of the run, for whichever of the two they share. These functions may wait on a dead file system.
#pragma once

#include "common/wire/guest.h"
#include "launcher/guest/platform.h"
#include "launcher/members/auth/identity.h"

namespace rankwatch {

struct GuestKeys {
  KeyPair coordinator;
  KeyPair agent;
};

GuestKeys keys_from(const Key& seed);
Key random_seed();

class MeetingPoint {
 public:
  // `build` tells builds of rankwatch apart, whose copies cannot join. `port` is 0 unless the user has chosen one.
  MeetingPoint(CopyPlace place, const std::string& build, int port, const std::string& run_folder);

  struct Directions {
    std::optional<Key> seed;
    Strings addresses;  // of the head

    bool operator==(const Directions&) const = default;
  };

  // For the head. Returns the seed.
  [[nodiscard]] Key open() const;
  void close() const;

  // For the other copies. What is known may grow, or change when the head starts anew.
  [[nodiscard]] Directions look() const;

  // A coordinator takes the first that is free.
  [[nodiscard]] const std::vector<int>& ports() const { return ports_; }

 private:
  [[nodiscard]] std::optional<Key> own_seed() const;

  CopyPlace place_;
  std::string identity_;
  std::vector<int> ports_;
  Strings notes_;  // their paths
};

}  // namespace rankwatch
