#include "agent/probes/gpu/rdma_ports.h"

#include <algorithm>
#include <array>

#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr auto kFolder = "/sys/class/infiniband";
// The counters that stay at 0 on a sound link. Counters of congestion are left out, since they rise on any busy link.
constexpr std::array kCounters{"counters/link_downed",
                               "counters/link_error_recovery",
                               "counters/symbol_error",
                               "counters/port_rcv_errors",
                               "counters/port_xmit_discards",
                               "hw_counters/local_ack_timeout_err",
                               "hw_counters/packet_seq_err",
                               "hw_counters/rnr_nak_retry_err",
                               "hw_counters/req_cqe_error",
                               "hw_counters/rx_drops",
                               "hw_counters/retrans_timeout_events",
                               "hw_counters/unresponsive_remote_events",
                               "hw_counters/impaired_remote_conn_events"};

}  // namespace

std::vector<RdmaPort> rdma_ports() {
  std::vector<RdmaPort> ports;
  for (const auto& device : list_directory(kFolder)) {
    for (const auto& number : list_directory(strf("{}/{}/ports", kFolder, device))) {
      const auto read = [&](const char* file) {
        return std::string{trim(read_file(strf("{}/{}/ports/{}/{}", kFolder, device, number, file)).value_or(""))};
      };
      RdmaPort port{
          .name = strf("{}:{}", device, number), .active = read("state").ends_with(" ACTIVE"), .rate = read("rate")};
      for (const auto* counter : kCounters) {
        if (const auto count = parse_number<std::int64_t>(read(counter)); count > 0)
          port.errors[std::string{base_name(counter)}] = *count;
      }
      ports.push_back(std::move(port));
    }
  }
  std::sort(ports.begin(), ports.end(), [](const RdmaPort& a, const RdmaPort& b) { return a.name < b.name; });
  return ports;
}

}  // namespace rankwatch
