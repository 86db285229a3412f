#include "common/base/program_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "common/base/files.h"
#include "common/base/random.h"
#include "common/base/strf.h"

namespace rankwatch {

bool write_program(const std::string& path, std::string_view content, mode_t mode) {
  const auto draft = strf("{}.{}.part", path, random_hex(12));
  auto file = open_file(draft, O_WRONLY | O_CREAT | O_EXCL);
  const bool is_written =
      file && write_all(file.get(), content) && ::fchmod(file.get(), mode) == 0 && ::fsync(file.get()) == 0;
  file.reset();  // a file that is open for writing cannot be run
  if (is_written && ::rename(draft.c_str(), path.c_str()) == 0) return true;
  const int error = errno;
  ::unlink(draft.c_str());
  errno = error;
  return false;
}

}  // namespace rankwatch
