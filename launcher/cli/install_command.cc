#include "launcher/cli/install_command.h"

#include <sys/auxv.h>
#include <sys/stat.h>

#include "common/base/files.h"
#include "common/base/program_file.h"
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
  if (!write_program(path, *program, 0755)) throw os_error("cannot write " + path);
  if (::access(path.c_str(), X_OK) != 0)
    print_message("warning: " + path + " is on a noexec mount, so it cannot run here");
  if (::getauxval(AT_BASE) != 0)
    print_message("warning: this build is not static, so the copy needs this machine's shared libraries");
  print_result(arguments.format == Format::json ? json_object({{"program", path}}) : path + "\n");
  return 0;
}

}  // namespace rankwatch
