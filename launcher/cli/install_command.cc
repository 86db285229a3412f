#include "launcher/cli/install_command.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include "common/base/random.h"
#include "common/base/strf.h"
#include "diagnostics/reports/json_report.h"
#include "launcher/cli/printing.h"

namespace rankwatch {

int install_command(const RunArguments& arguments) {
  if (arguments.out.empty()) throw Error{"the folder's name is empty"};
  const auto program = read_file("/proc/self/exe");
  if (!program) throw os_error("cannot read this program's own file");
  // An init container often runs as another user than the job does.
  ::umask(022);
  if (!make_directories(arguments.out, 0755)) throw os_error("cannot make " + arguments.out);
  const auto path = absolute_path(arguments.out + (arguments.out.ends_with('/') ? "" : "/") + "rankwatch");
  // A copy that runs stays whole, and several pods may install into one volume at once.
  const auto draft = strf("{}.{}.part", path, random_hex(12));
  auto file = open_file(draft, O_WRONLY | O_CREAT | O_EXCL);
  const bool is_written =
      file && write_all(file.get(), *program) && ::fchmod(file.get(), 0755) == 0 && ::fsync(file.get()) == 0;
  file.reset();
  if (!is_written || ::rename(draft.c_str(), path.c_str()) != 0) {
    const int error = errno;
    ::unlink(draft.c_str());
    throw os_error("cannot write " + path, error);
  }
  if (::access(path.c_str(), X_OK) != 0)
    print_message("warning: " + path + " is on a noexec mount, so it cannot run here");
  if (::getauxval(AT_BASE) != 0)
    print_message("warning: this build is not static, so the copy needs this machine's shared libraries");
  print_result(arguments.format == Format::json ? json_object({{"program", path}}) : path + "\n");
  return 0;
}

}  // namespace rankwatch
