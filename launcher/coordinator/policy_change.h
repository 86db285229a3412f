// What `rankwatch set` asks for.
#pragma once

#include "common/records/manifest.h"

namespace rankwatch {

struct PolicyChange {
  std::optional<Millis> hang_timeout;
  std::optional<Millis> busy_timeout;
  std::optional<Millis> node_timeout;
  std::optional<OnHang> on_hang;
  Strings expected_waits;      // are added
  bool forgets_waits = false;  // before that
  RANKWATCH_FIELDS(hang_timeout, busy_timeout, node_timeout, on_hang, expected_waits, forgets_waits)
};

}  // namespace rankwatch
