#include "diagnostics/reports/shaping_report.h"

#include <algorithm>
#include <cmath>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr double kLeft = 70;
constexpr double kRight = 610;
constexpr double kTop = 40;
constexpr double kBottom = 340;

std::string label(double x, double y, const char* anchor, const std::string& text) {
  return strf("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor, text);
}

// 1, 2 or 5 times a power of ten, for about five lines.
double grid_step(double most) {
  const double power = std::pow(10, std::floor(std::log10(most / 5)));
  return power * (most / power > 25 ? 10 : most / power > 10 ? 5 : 2);
}

}  // namespace

std::string describe_limit(const LimitInForce& limit) {
  return strf("{} {} {}: {} bytes, {}", limit.setting, limit.inbound ? "in from" : "out to",
              shortened(join(limit.addresses, ", "), 80), limit.bytes, counted(limit.drops, "drop"));
}

std::string text_limits(const std::vector<HostLimits>& hosts) {
  std::string text;
  for (const auto& host : hosts) {
    if (!host.commands.empty()) text += strf("# {}\n{}\n", host.host, join(host.commands, "\n"));
    for (const auto& limit : host.removed) text += strf("{}: removed {}\n", host.host, describe_limit(limit));
    for (const auto& limit : host.in_force)
      text += strf("{}: {}; set by {}{}\n", host.host, describe_limit(limit), limit.owner,
                   limit.abandoned ? ", which is dead" : "");
    if (host.commands.empty() && host.in_force.empty()) text += host.host + ": no limits\n";
  }
  return text;
}

std::string text_sweep(const std::vector<SweepPoint>& points) {
  double fastest = INFINITY;
  for (const auto& point : points) fastest = point.exit_status == 0 ? std::min(fastest, point.seconds) : fastest;
  auto text = strf("{:>10} {:>10} {:>9}  {}\n", "rate", "seconds", "slowdown", "run");
  for (const auto& point : points) {
    const auto slowdown = point.exit_status == 0 ? strf("{:.2f}x", point.seconds / std::max(fastest, 0.001))
                                                 : strf("exit {}", point.exit_status);
    text +=
        strf("{:>10} {:>10.2f} {:>9}  {}\n", format_rate(point.bits_per_second), point.seconds, slowdown, point.run);
  }
  return text;
}

std::string csv_sweep(const std::vector<SweepPoint>& points) {
  std::string text = "rate,bits_per_second,seconds,exit_status\n";
  for (const auto& point : points) {
    text +=
        strf("{},{},{:.3f},{}\n", format_rate(point.bits_per_second),
             point.bits_per_second == 0 ? "" : std::to_string(point.bits_per_second), point.seconds, point.exit_status);
  }
  return text;
}

std::string svg_sweep(const std::vector<SweepPoint>& points) {
  std::vector<SweepPoint> limited;
  std::copy_if(points.begin(), points.end(), std::back_inserter(limited),
               [](const SweepPoint& point) { return point.exit_status == 0 && point.bits_per_second != 0; });
  std::sort(limited.begin(), limited.end(),
            [](const SweepPoint& a, const SweepPoint& b) { return a.bits_per_second < b.bits_per_second; });
  double longest = 0.01;
  for (const auto& point : points) longest = point.exit_status == 0 ? std::max(longest, point.seconds) : longest;
  const double step = grid_step(longest);
  const int steps = static_cast<int>(longest / step) + 1;
  const auto y_of = [&](double seconds) { return kBottom - (kBottom - kTop) * seconds / (step * steps); };
  const auto x_of = [&](const SweepPoint& point) {
    const auto decades = [&](const SweepPoint& one) {
      return std::log10(static_cast<double>(one.bits_per_second) /
                        static_cast<double>(limited.front().bits_per_second));
    };
    return kLeft + 40 +
           (kRight - kLeft - 80) * (decades(limited.back()) > 0 ? decades(point) / decades(limited.back()) : 0.5);
  };

  std::string text =
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 640 400' font-family='sans-serif' font-size='13'>\n<rect "
      "width='640' height='400' fill='white'/>\n";
  text += label(kLeft - 45, 22, "start", "Seconds from the ranks' start to their end") +
          label((kLeft + kRight) / 2, 386, "middle", "Bandwidth (logarithmic)");
  for (int line = 0; line <= steps; ++line) {
    text += strf("<path d='M{} {:.1f}H{}' stroke='#ddd'/>\n", kLeft, y_of(line * step), kRight) +
            label(kLeft - 8, y_of(line * step) + 4, "end", strf("{:g}", line * step));
  }
  for (const auto& point : points) {
    if (point.exit_status != 0 || point.bits_per_second != 0) continue;
    text += strf("<path d='M{} {:.1f}H{}' stroke='#555' stroke-dasharray='5'/>\n", kLeft, y_of(point.seconds), kRight) +
            label(kLeft + 4, y_of(point.seconds) - 6, "start", strf("no limit: {:.2f}", point.seconds));
  }
  std::string curve;
  for (const auto& point : limited) {
    curve += strf("{:.1f},{:.1f} ", x_of(point), y_of(point.seconds));
    text += strf("<circle cx='{:.1f}' cy='{:.1f}' r='4' fill='#1764ab'/>\n", x_of(point), y_of(point.seconds));
    text += label(x_of(point) + 6, y_of(point.seconds) - 8, "start", strf("{:.2f}", point.seconds)) +
            label(x_of(point), kBottom + 20, "middle", format_rate(point.bits_per_second));
  }
  return text + strf("<polyline points='{}' fill='none' stroke='#1764ab' stroke-width='2'/>\n</svg>\n", curve);
}

}  // namespace rankwatch
