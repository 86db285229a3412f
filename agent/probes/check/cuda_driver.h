// The few calls of CUDA's driver that the self-test makes. All throw Error.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/probes/gpu/vendor_library.h"

namespace rankwatch {

// kernels.cu as PTX; empty in a build without the CUDA Toolkit.
extern const char* const kKernels;

using DevicePointer = std::uint64_t;

class CudaDriver {
 public:
  // Empty if there are GPUs to test.
  [[nodiscard]] std::string why_absent() const;
  [[nodiscard]] int count() const;
  // The calls below are for the GPU that was last selected.
  void select(int index);
  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::string uuid() const;
  [[nodiscard]] std::uint64_t free_bytes() const;
  [[nodiscard]] DevicePointer allocate(std::uint64_t bytes) const;
  void release(DevicePointer memory) const { call("cuMemFree_v2", memory); }
  void load_kernels() { call("cuModuleLoadData", &module_, kKernels); }
  void synchronize() const { call("cuCtxSynchronize"); }

  template <typename Value>
  void upload(DevicePointer to, const std::vector<Value>& values) const {
    call("cuMemcpyHtoD_v2", to, values.data(), values.size() * sizeof(Value));
  }

  template <typename Value>
  void download(std::vector<Value>& values, DevicePointer from) const {
    call("cuMemcpyDtoH_v2", values.data(), from, values.size() * sizeof(Value));
  }

  template <typename... Arguments>
  void launch(const char* kernel, Arguments... arguments) const {
    launch_with(kernel, {&arguments...});
  }

 private:
  template <typename... Arguments>
  void call(const char* name, Arguments... arguments) const {
    check(name, library_.call(name, arguments...));
  }

  void check(const char* name, int result) const;
  void launch_with(const char* kernel, std::vector<void*> arguments) const;

  VendorLibrary library_{"libcuda.so.1"};
  int device_ = 0;
  void* module_ = nullptr;
};

}  // namespace rankwatch
