#include <climits>

#include "agent/probes/python/python_lines.h"
#include "common/base/environment.h"
#include "common/records/flight_recorder.h"
#include "diagnostics/import/parsers/nvidia_smi.h"
#include "diagnostics/import/parsers/traceback.h"
#include "diagnostics/knowledge/signatures.h"
#include "tests/unit/support.h"

namespace rankwatch {
namespace {

TEST_CASE("what nvidia-smi does not say stays empty") {
  const auto xml = read_file(source_path("tests/data/nvidia-smi.xml")).value();
  const auto state = parse_smi_xml(xml).value();
  CHECK(state.gpus.at(0).memory_used_mib == 19818);
  CHECK_FALSE(state.gpus.at(1).memory_used_mib);
  CHECK(parse_smi_xml(xml.substr(0, xml.rfind("<gpu "))).value().gpus.size() == 1);
  CHECK_FALSE(parse_smi_xml("No devices were found"));
  CHECK_FALSE(parse_smi_table("Failed to initialize NVML"));
}

std::string traceback(const std::string& function, const std::string& error) {
  return "Traceback (most recent call last):\n  File \"a.py\", line 9, in <module>\n    x\n  File \"a.py\", line 2, "
         "in " +
         function + "\n    y\n" + error + "\n";
}

Traceback parsed(const std::string& text) { return last_traceback(split(text, "\n")).value(); }

TEST_CASE("a traceback gives type, message and frames, innermost first") {
  const auto error = parsed(traceback("f", "a.b.Error: no: way")).chain.at(0);
  CHECK(error.type == "a.b.Error");
  CHECK(error.message == "no: way");
  CHECK(error.frames.at(0).file == "a.py");
  CHECK(parsed(traceback("f", "KeyError")).chain.at(0).frames.at(0).line == 2);
  CHECK(parsed("  File \"a.py\", line 1\n    def\n       ^\nSyntaxError: invalid syntax\n").chain.at(0).type ==
        "SyntaxError");
  CHECK_FALSE(last_traceback({"ValueError: only mentioned"}));
}

TEST_CASE("the original of a chain comes first, wherever Python prints it") {
  const auto original = traceback("parse", "ValueError: bad");
  for (const auto& text :
       {original + "\nThe above exception was the direct cause of the following exception:\n\n" +
            traceback("load", "RuntimeError: x"),
        traceback("load", "ValueError: Caught ValueError in DataLoader worker process 0.") + "Original " + original,
        traceback("load", "ValueError: On WorkerInfo(id=2, name=ps):") + "ValueError('bad')\n" + original}) {
    const auto chain = parsed(text).chain;
    REQUIRE(chain.size() == 2);
    CHECK(chain[0].frames[0].function == "parse");
  }
  CHECK(parsed(traceback("load", "ValueError: On WorkerInfo(id=2, name=ps):") + original).raised_on == 2);
}

TEST_CASE("errors that end no program yield to the one that does") {
  const auto fatal = traceback("f", "KeyError: 1");
  CHECK(parsed(traceback("g", "OSError") + fatal).chain.at(0).type == "KeyError");
  CHECK(parsed(fatal + "Exception ignored in: <function>\n" + traceback("g", "OSError")).chain.at(0).type ==
        "KeyError");
  CHECK(parsed(fatal + "Exception in thread T:\n" + traceback("g", "OSError")).in_thread);
}

TEST_CASE("messages are told apart into causes and consequences") {
  const auto signature = [](std::string_view text) { return *find_message(text, true).value().signature; };
  const auto cause = [&](std::string_view text) { return signature(text).cause; };
  CHECK(cause("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate") == Cause::gpu_oom);
  CHECK(cause("RuntimeError: CUDA error: uncorrectable ECC error encountered") == Cause::gpu_fault);
  CHECK(cause("RuntimeError: CUDA error: device-side assert triggered") == Cause::cuda_error);
  CHECK(cause("job: error while loading shared libraries: libx.so") == Cause::environment);
  CHECK(signature("RuntimeError: Connection closed by peer [10.0.0.2]:4").role == MessageRole::peer_gone);
  CHECK(signature("RuntimeError: Timed out waiting 5000ms for recv operation").role == MessageRole::timed_out);
  CHECK_FALSE(find_message("ValueError: the loss of information in banana", true));
}

TEST_CASE("a flight recorder's pickle is read, and one that builds objects is refused") {
  const auto dump = read_file(source_path("tests/data/flight-recorder.pickle")).value();
  const auto calls = read_flight_recorder(dump);
  REQUIRE(calls.size() == 3);
  CHECK(calls[1].call == "barrier");
  CHECK(calls[2].group == "1");
  CHECK(calls[2].sizes == "[2,2]");
  CHECK(calls[2].site.back().line == 5);
  for (std::size_t size = 0; size < dump.size(); ++size)
    REQUIRE(error_of([&] { read_flight_recorder(dump.substr(0, size)); }) != "no error");
  CHECK(contains(error_of([] {
                   read_flight_recorder(
                       "\x80\x02"
                       "cos\nsystem\n.");
                 }),
                 "more than plain data"));
}

TEST_CASE("a corrupt line table gives no line") {
  const std::string_view one_line_on{"\xD8\x00\x00", 3};
  CHECK(python_line(11, one_line_on, 41, 0) == 42);
  CHECK(python_line(11, one_line_on, INT_MAX, 0) == 0);
  CHECK(python_line(10, "\x02\x05", INT_MAX, 0) == 0);
  CHECK(python_line(10, "\x02\xF0", 3, 0) == 0);
}

}  // namespace
}  // namespace rankwatch
