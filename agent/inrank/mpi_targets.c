#include "agent/inrank/mpi_targets.h"

#include <dlfcn.h>
#include <stddef.h>

#include "agent/inrank/libraries.h"
#include "agent/inrank/mpi_communicators.h"
#include "agent/inrank/next_function.h"

/* On entry, the target's `start` is the caller's address. */
static int find_segment(struct dl_phdr_info* library, size_t size, void* data) {
  (void)size;
  struct MpiTarget* target = data;
  for (int index = 0; index < library->dlpi_phnum; ++index) {
    const unsigned long start = library->dlpi_addr + library->dlpi_phdr[index].p_vaddr;
    if (library->dlpi_phdr[index].p_type != PT_LOAD || target->start - start >= library->dlpi_phdr[index].p_memsz)
      continue;
    target->start = start;
    target->end = start + library->dlpi_phdr[index].p_memsz;
    return 1;
  }
  return 0;
}

static struct MpiTarget look_up(const char* name, const char* plain_name, const void* caller) {
  struct MpiTarget target = {.start = (unsigned long)caller, .function = next_function(name, caller, NULL)};
  target.lacks_large_counts = target.function == NULL;
  if (target.function == NULL) target.function = next_function(plain_name, caller, NULL);
  /* After a tail call, the caller is some code that has no MPI. */
  const char* libraries[] = {mpi_library(), "libmpi.so.40", "libmpi.so.12", "libmpich.so.12"};
  for (size_t index = 0; index < sizeof libraries / sizeof *libraries && target.function == NULL; ++index)
    target.function = next_function(plain_name, caller, libraries[index]);
  target.mpi = next_function("PMPI_Initialized", target.function != NULL ? target.function : caller, NULL);
  if (target.function != NULL && dlsym(RTLD_NEXT, name) == target.function) {
    target.start = 0;
    target.end = ~0UL;
  } else {
    search_libraries(find_segment, &target);
  }
  return target;
}

struct MpiTarget find_mpi_target(struct MpiTargets* targets, const char* name, const char* plain_name,
                                 const void* caller) {
  for (int index = 0; index < kMostMpiTargets; ++index) {
    const struct MpiTarget* known = &targets->known[index];
    if ((unsigned long)caller < __atomic_load_n(&known->end, __ATOMIC_ACQUIRE) && (unsigned long)caller >= known->start)
      return *known;
  }
  const struct MpiTarget target = look_up(name, plain_name, caller);
  if (target.function == NULL || target.end == 0 || targets->claimed >= kMostMpiTargets) return target;
  const int place = __atomic_fetch_add(&targets->claimed, 1, __ATOMIC_RELAXED);
  if (place >= kMostMpiTargets) return target;
  targets->known[place] = (struct MpiTarget){target.start, 0, target.function, target.mpi, target.lacks_large_counts};
  __atomic_store_n(&targets->known[place].end, target.end, __ATOMIC_RELEASE);
  return target;
}
