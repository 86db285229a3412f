// Stands in for the libtorch_cpu.so of PyTorch 2.15, which has a flight recorder for each backend.
#include <fstream>
#include <string>

namespace c10d {

std::string dump_fr_trace_json(bool with_collectives, bool /*only_active*/, const std::string& backend) {
  if (backend != "nccl2") return "{}";
  std::ifstream{"/dev/zero"}.ignore(8 << 20);  // as the real one reads its code from the disk when it is first called
  const std::string status = R"("pg_status":{"0":{"last_enqueued_collective":"7","last_started_collective":"-1",)"
                             R"("last_completed_collective":"6"}})";
  const std::string calls =
      R"("entries":[{"profiling_name":"nccl2:all_reduce","process_group":["0",""],"collective_seq_id":7}],)";
  return "{" + (with_collectives ? calls : "") + status + "}";
}

}  // namespace c10d
