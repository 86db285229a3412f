// The nodes' GPUs and RDMA ports: their latest state, and when each of them last had a fault.
#pragma once

#include "diagnostics/model/device_faults.h"
#include "diagnostics/model/layout.h"
#include "diagnostics/model/snapshots.h"

namespace rankwatch {

struct XidEvent {
  Seen<Xid> seen;
  std::optional<LogPlace> place;  // where it comes from a log
};

// A fault has the time of the reading that first showed it.
struct GpuEvent {
  Millis time{};
  GpuFaults faults;
};

struct PortEvent {
  Millis time{};
  PortFaults faults;
};

struct NodeDevices {
  Health latest;
  std::vector<Gpu> last_listed;          // a driver that hangs lists none
  std::map<std::size_t, GpuEvent> gpus;  // by their index
  std::map<std::string, PortEvent> link_losses;
  std::map<std::string, PortEvent> port_errors;
  std::optional<Millis> driver_hung_since;
};

struct Devices {
  // `after_failure` keeps the GPUs' processes as they were, since who held their memory then matters more.
  void add(Origin origin, const Health& health, bool after_failure);
  void add(Origin origin, const Xid& xid, std::optional<LogPlace> place);

  // From NVML where the node has it, else from the snapshot, which may be null.
  [[nodiscard]] NodeGpus gpus_on(Node node, const Snapshot* snapshot) const;

  std::map<Node, NodeDevices> nodes;
  std::vector<XidEvent> xids;  // the latest of each kind and GPU
};

// Whether a replay needs the later reading to find the same faults as the live run.
bool differ_in_faults(const Health& before, const Health& now);

// The ranks that have used a GPU of that node.
RankSet users_of(const JobLayout& layout, Node node, const Gpu& gpu);

}  // namespace rankwatch
