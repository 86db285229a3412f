#include "agent/inrank/shared_file.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/inrank/agent_link.h"

void* make_shared_file(const char* name, size_t size, int notice_kind) {
  const int file = (int)syscall(SYS_memfd_create, name, 1 /* close on exec */);
  if (file < 0) return NULL;
  /* Growing a file past the limit on its size would kill the rank. */
  unsigned long limit[2] = {0, 0};
  syscall(SYS_getrlimit, 1 /* RLIMIT_FSIZE */, limit);
  void* memory = limit[0] >= size && ftruncate(file, (off_t)size) == 0
                     ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                     : MAP_FAILED;
  if (memory == MAP_FAILED) {
    close(file);
    return NULL;
  }
  if (has_agent()) tell_agent((struct Notice){.kind = notice_kind, .code = file}, NULL, 0);
  return memory;
}
