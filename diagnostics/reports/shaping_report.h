// The results of `shape`. Their JSON is in json_report.h.
#pragma once

#include "common/base/limit.h"

namespace rankwatch {

struct HostLimits {
  std::string host;
  std::vector<LimitInForce> in_force;
  std::vector<LimitInForce> removed;
  Strings commands;  // of a dry run
};

// "200mbit out to 10.0.0.2: 1234 bytes, 0 drops"
std::string describe_limit(const LimitInForce& limit);

std::string text_limits(const std::vector<HostLimits>& hosts);

struct SweepPoint {
  std::uint64_t bits_per_second = 0;  // 0: no limit
  double seconds = 0;
  int exit_status = 0;
  std::string run;
};

std::string text_sweep(const std::vector<SweepPoint>& points);
std::string csv_sweep(const std::vector<SweepPoint>& points);
// Time against bandwidth, of the runs that succeeded.
std::string svg_sweep(const std::vector<SweepPoint>& points);

}  // namespace rankwatch
