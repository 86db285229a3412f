// One test for each rule of diagnostics/rules/device. Each has a twin in which the rule must find nothing.
#include <doctest/doctest.h>

#include "tests/unit/scene.h"

namespace rankwatch {
namespace {

Health with_ecc_errors(int count) {
  return {.state = {.gpus = {{.pci = "00000000:9B:00.0", .ecc_uncorrected = count, .ranks = {3}}}}};
}

TEST_CASE("failed-gpu: a new ECC error is a fault, and one from before the job is not") {
  Scene scene;
  scene.add(1, with_ecc_errors(2));
  scene.add(1, with_ecc_errors(2));
  CHECK(scene.found("failed-gpu").empty());
  scene.add(1, with_ecc_errors(3));
  CHECK(scene.found("failed-gpu") == "gpu-fault 3");
}

TEST_CASE("hung-driver: a driver counts as hung until it answers again") {
  Scene scene;
  scene.add(Node{1}, Health{.problem = "NVML did not answer in 10s", .driver_hung = true});
  CHECK(scene.found("hung-driver") == "gpu-fault");
  scene.add(1, with_ecc_errors(0));
  CHECK(scene.found("hung-driver").empty());
}

TEST_CASE("listed-problems: the output of nvidia-smi shows a GPU that needs repair") {
  const auto listing = [](const std::string& pending) {
    return explained("<nvidia_smi_log><gpu id=\"00000000:9B:00.0\"><remapped_rows><remapped_row_pending>" + pending +
                     "</remapped_row_pending></remapped_rows></gpu></nvidia_smi_log>\n");
  };
  CHECK(found_by(listing("Yes"), "listed-problems") == "gpu-fault");
  CHECK(found_by(listing("No"), "listed-problems").empty());
}

TEST_CASE("memory-holders: when a GPU runs out of memory, another job's process on it is named") {
  Scene scene;
  const std::vector<GpuProcess> processes{{.pid = 103, .memory_mib = 30000, .rank = 3},
                                          {.pid = 999, .command = "python other.py", .memory_mib = 50000}};
  scene.add(1, Health{.state = {.gpus = {{.memory_total_mib = 81000, .processes = processes}}}});
  CHECK(scene.found("memory-holders").empty());
  scene.end(3, {.code = 1}, raised("forward", "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB"));
  CHECK(scene.found("memory-holders") == "gpu-oom 3");
  CHECK(contains(scene.verdict().advice, "End process 999 on n2"));
}

TEST_CASE("xid: the driver's error counts, unless it only follows from a process's end") {
  Scene scene;
  scene.add(1, with_ecc_errors(0));
  scene.add(1, Xid{"0000:9b:00", 45});
  CHECK(scene.found("xid").empty());
  scene.add(1, Xid{"0000:9b:00", 79});
  CHECK(scene.found("xid") == "gpu-fault 3");
}

}  // namespace
}  // namespace rankwatch
