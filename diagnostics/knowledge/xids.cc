#include "diagnostics/knowledge/xids.h"

#include <algorithm>
#include <vector>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr auto kReset =
    "Drain the node and reset the GPU (`nvidia-smi --gpu-reset`), or reboot. If it comes back, have the GPU replaced.";
constexpr auto kReport = "Drain and reboot the node, and send `nvidia-bug-report.sh`'s output to its vendor.";
constexpr auto kLinks = "Drain the node, reset its GPUs, and check the links (`nvidia-smi nvlink -s`).";
constexpr auto kDebug =
    "Look in the program, with compute-sanitizer. Suspect the hardware only if it is always this GPU.";
constexpr auto kEarlier = "It follows from an earlier error or from a kill; look for that.";

struct Entry {
  std::vector<int> numbers;
  XidMeaning meaning;
};

}  // namespace

XidMeaning meaning_of(const Xid& xid) {
  static const std::vector<Entry> catalogue{
      {{13}, {Blame::application, "a kernel raised an exception, such as an access out of range", kDebug}},
      {{31}, {Blame::application, "a kernel accessed an illegal address", kDebug}},
      {{8, 11, 25, 32, 69, 80}, {Blame::application, "the GPU was sent a bad or endless stream of commands", kDebug}},
      {{43}, {Blame::consequence, "the driver stopped a faulting program's work", kEarlier}},
      {{45}, {Blame::consequence, "the driver cleaned up after a program", kEarlier}},
      {{48, 171, 172}, {Blame::hardware, "an uncorrectable ECC error", kReset}},
      {{63}, {Blame::notice, "a bad row of memory is being remapped", "Reset the GPU when the node is next idle."}},
      {{92}, {Blame::notice, "many corrected ECC errors", "Nothing yet; watch this GPU."}},
      {{64}, {Blame::hardware, "a bad row of memory could not be remapped", kReport}},
      {{94},
       {Blame::hardware, "a memory error, contained to one program",
        "Restart the job. Reset the GPU when the node is next idle."}},
      {{95}, {Blame::hardware, "a memory error that could not be contained", kReset}},
      {{140}, {Blame::hardware, "an ECC error that could not be recovered from", kReset}},
      {{74, 144, 145, 146, 147, 148, 149, 150, 155}, {Blame::hardware, "an NVLink error", kLinks}},
      {{79}, {Blame::hardware, "the GPU has fallen off the bus", kReport}},
      {{61, 62}, {Blame::hardware, "the GPU's internal controller has halted", kReset}},
      {{109}, {Blame::hardware, "a context switch timed out", kReset}},
      {{119, 120}, {Blame::hardware, "the GPU's firmware has failed or does not answer", kReset}},
      {{110, 136, 143, 151, 156, 158}, {Blame::hardware, "a fault within the GPU", kReset}},
      {{154},
       {Blame::notice, "the driver asks for another recovery action", "Do what its line in the kernel's log says."}},
  };
  const auto entry = std::find_if(catalogue.begin(), catalogue.end(), [&](const Entry& one) {
    return std::find(one.numbers.begin(), one.numbers.end(), xid.xid) != one.numbers.end();
  });
  if (entry == catalogue.end())
    return {Blame::notice, "a rare error of the driver or GPU", "Look it up in NVIDIA's Xid catalogue."};
  if (contains(xid.line, "Nonfatal"))
    return {Blame::notice, "an NVLink error that was recovered from", "Nothing yet; watch this link."};
  return entry->meaning;
}

std::string describe(const Xid& xid) { return strf("Xid {} ({})", xid.xid, meaning_of(xid).meaning); }

}  // namespace rankwatch
