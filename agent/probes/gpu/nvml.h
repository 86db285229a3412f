// Reads the GPUs through NVML. Any call may wait for minutes on a sick driver, so this runs in a probe.
#pragma once

#include <vector>

#include "agent/probes/gpu/vendor_library.h"
#include "agent/probes/proc/job_processes.h"
#include "common/records/gpus.h"

namespace rankwatch {

struct GpuReading {
  Health health;
  std::vector<Xid> xids;  // since the reading before
  bool has_nvml = false;
  RANKWATCH_FIELDS(health, xids, has_nvml)
};

class Nvml {
 public:
  GpuReading read(const LocalJob& job);

 private:
  struct Device {
    void* handle = nullptr;
    Gpu identity;  // kept, since NVML no longer reports it for a lost GPU
  };

  // What went wrong, if anything did.
  std::string start();
  [[nodiscard]] Gpu read(const Device& device, const LocalJob& job) const;
  void read_links_and_fields(void* handle, Gpu& gpu) const;
  void read_processes(void* handle, const LocalJob& job, Gpu& gpu) const;
  [[nodiscard]] std::vector<Xid> new_xids() const;

  VendorLibrary library_{"libnvidia-ml.so.1"};
  bool started_ = false;
  std::string driver_version_;
  std::vector<Device> devices_;
  void* events_ = nullptr;
};

}  // namespace rankwatch
