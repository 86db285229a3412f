/* Tells the agent, as a process exits, that it has used MPI. If it never spoke to the agent, it was rank 0 of 1. */
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "agent/inrank/agent_link.h"
#include "agent/inrank/libraries.h"

struct Search {
  const char* mpi;
  int has_torch;
};

static int note_library(struct dl_phdr_info* library, size_t size, void* data) {
  (void)size;
  struct Search* search = data;
  if (strstr(library->dlpi_name, "/libmpi.so") != NULL || strstr(library->dlpi_name, "/libmpich.so") != NULL)
    search->mpi = library->dlpi_name;
  if (strstr(library->dlpi_name, "/libtorch") != NULL) search->has_torch = 1;
  return 0;
}

/* A PyTorch job has its own way to find its peers, and may start MPI merely by importing a package. */
__attribute__((destructor)) static void tell_of_mpi(void) {
  struct Search search = {NULL, 0};
  if (has_agent()) search_libraries(note_library, &search);
  void* library = search.mpi != NULL && !search.has_torch ? dlopen(search.mpi, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  if (library == NULL) return;
  int (*initialized)(int*);
  *(void**)&initialized = dlsym(library, "PMPI_Initialized");
  int was_used = 0;
  if (initialized == NULL || initialized(&was_used) != 0 || !was_used) return;
  const int connection = notify_agent((struct Notice){.kind = kNoticeUsedMpi});
  if (connection < 0) return;
  /* The agent closes the connection once it has seen whose process this is. */
  await_close(connection, 10);
}
