#include "common/base/strf.h"
#include "common/records/run_directory.h"
#include "diagnostics/verdict/diagnose.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

// They are runs in format version 1, with shortened paths and without logs. Never regenerate them.
TEST_CASE("stored runs open whole, and keep their verdicts") {
  for (const auto& sample :
       std::map<std::string, std::string>{{"deadlock", "hang 3 deadlock_two_threads"},
                                          {"size-mismatch", "collective-mismatch 2 reduce_wrong_size"},
                                          {"segfault", "crash 3 read_null_pointer"},
                                          {"straggler", "straggler 1 wait_for_device"},
                                          {"rpc-server-stuck", "hang 0 hold_lock_forever"},
                                          {"profiled", "hang 1 augment"},
                                          {"checkpoint", "none  "}}) {
    const auto directory = source_path("tests/data/runs/" + sample.first);
    JobModel model{read_manifest(directory)};
    std::size_t records = 0;
    read_records(directory, model.manifest, [&](const Record& record) {
      model.add(record);
      ++records;
    });
    const auto verdict = diagnose(model);
    CHECK(strf("{} {} {}", name_of(verdict.cause), format_ranks(verdict.ranks),
               verdict.location.value_or(Frame{}).function) == sample.second);
    CHECK(records == split(read_file(directory + "/" + kEventsFile).value(), "\n").size());
    CHECK(model.warnings.empty());
  }
}

}  // namespace
}  // namespace rankwatch
