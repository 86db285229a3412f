#include "agent/inrank/mpi_communicators.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/inrank/agent_link.h"

enum { kMpichWorld = 0x44000000, kMpichNoCommunicator = 0x04000000, kMemberLists = 256 };

EXPORTED struct MpiRecord rankwatch_mpi;

static const char* library_file;
static const void* first_mpi;
static void* library;
static long no_communicator;
static int places_used;
static char is_changing;

/* Calls a function of MPI's whose arguments are all handles, ints or pointers. It returns whether that succeeded. */
static int ask(const char* name, long first, long second, long third, long fourth, long fifth) {
  int (*function)(long, long, long, long, long);
  *(void**)&function = dlsym(library, name);
  return function != NULL && function(first, second, third, fourth, fifth) == 0;
}

/* A program that names one of the library's objects has the copy that counts. */
static long address_of(const char* name) {
  void* object = dlsym(RTLD_DEFAULT, name);
  return (long)(object != NULL ? object : dlsym(library, name));
}

const char* mpi_library(void) { return library_file; }

static enum MpiFlavor flavor_of_library(void) {
  if (library == NULL || strstr(library_file, "mpi_abi") != NULL) return kOtherMpi;
  if (dlsym(library, "ompi_mpi_comm_world") != NULL) return kOpenMpi;
  return dlsym(library, "MPIR_Dup_fn") != NULL ? kMpich : kOtherMpi;
}

static void learn_mpi(const void* function) {
  if (__atomic_test_and_set(&is_changing, __ATOMIC_ACQUIRE)) return;
  const int saved = errno;
  Dl_info place;
  if (library_file == NULL && dladdr(function, &place) != 0) {
    first_mpi = function;
    library_file = place.dli_fname;
    library = dlopen(library_file, RTLD_LAZY | RTLD_NOLOAD);
  }
  const enum MpiFlavor flavor = has_agent() ? flavor_of_library() : kOtherMpi;
  int is_ready = 0;
  int has_ended = 0;
  if (flavor == kOtherMpi) {
    rankwatch_mpi.flavor = kOtherMpi;
  } else if (ask("PMPI_Initialized", (long)&is_ready, 0, 0, 0, 0) && is_ready &&
             ask("PMPI_Finalized", (long)&has_ended, 0, 0, 0, 0) && !has_ended) {
    struct MpiCommunicator* world = &rankwatch_mpi.communicators[0];
    world->handle = flavor == kOpenMpi ? address_of("ompi_mpi_comm_world") : kMpichWorld;
    no_communicator = flavor == kOpenMpi ? address_of("ompi_mpi_comm_null") : kMpichNoCommunicator;
    ask("PMPI_Comm_size", world->handle, (long)&world->size, 0, 0, 0);
    places_used = 1;
    __atomic_store_n(&rankwatch_mpi.flavor, flavor, __ATOMIC_RELEASE);
  }
  errno = saved;
  __atomic_clear(&is_changing, __ATOMIC_RELEASE);
}

int is_recorded_mpi(const void* mpi) {
  if (rankwatch_mpi.flavor == kMpiNotSeen && mpi != NULL) learn_mpi(mpi);
  return mpi == first_mpi && (rankwatch_mpi.flavor == kOpenMpi || rankwatch_mpi.flavor == kMpich);
}

struct MpiCommunicator* find_communicator(long handle) {
  for (int place = 0; place < places_used; ++place) {
    if (rankwatch_mpi.communicators[place].handle == handle) return &rankwatch_mpi.communicators[place];
  }
  return NULL;
}

/* The caller frees them. */
static int* members_of(long handle, int size) {
  int* members = malloc(2 * sizeof(int) * (size_t)size);
  long group = 0;
  long world = 0;
  if (members == NULL) return NULL;
  for (int rank = 0; rank < size; ++rank) members[size + rank] = rank;
  if (ask("PMPI_Comm_group", handle, (long)&group, 0, 0, 0) &&
      ask("PMPI_Comm_group", rankwatch_mpi.communicators[0].handle, (long)&world, 0, 0, 0) &&
      ask("PMPI_Group_translate_ranks", group, size, (long)(members + size), world, (long)members)) {
    ask("PMPI_Group_free", (long)&group, 0, 0, 0, 0);
    ask("PMPI_Group_free", (long)&world, 0, 0, 0, 0);
    return members;
  }
  free(members);
  return NULL;
}

/* All members make their common communicators in the same order, so they agree on this number. It is -1 if too many
 * different lists of members have been seen. */
static int next_ordinal(unsigned long hash) {
  static unsigned long hashes[kMemberLists];
  static int counts[kMemberLists];
  for (int place = 0; place < kMemberLists; ++place) {
    if (counts[place] == 0) hashes[place] = hash;
    if (hashes[place] == hash) return counts[place]++;
  }
  return -1;
}

static void add_communicator(long handle, int size, int* members) {
  unsigned long hash = 0;
  for (int rank = 0; rank < size; ++rank) hash = (hash + (unsigned)members[rank] + 1) * 0x9E3779B97F4A7C15UL;
  while (__atomic_test_and_set(&is_changing, __ATOMIC_ACQUIRE)) {
  }
  const int ordinal = next_ordinal(hash);
  struct MpiCommunicator* place = find_communicator(0);
  if (place == NULL && places_used < kMpiCommunicators) place = &rankwatch_mpi.communicators[places_used++];
  if (place != NULL && ordinal >= 0) {
    *place = (struct MpiCommunicator){handle, hash, ordinal, size, members};
  } else {
    free(members);
  }
  __atomic_clear(&is_changing, __ATOMIC_RELEASE);
}

void note_communicator(long handle) {
  const int saved = errno;
  int is_between_groups = 0;
  int size = 0;
  if (handle != no_communicator && ask("PMPI_Comm_test_inter", handle, (long)&is_between_groups, 0, 0, 0) &&
      !is_between_groups && ask("PMPI_Comm_size", handle, (long)&size, 0, 0, 0)) {
    int* members = members_of(handle, size);
    if (members != NULL) add_communicator(handle, size, members);
  }
  errno = saved;
}

void forget_communicator(long handle) {
  struct MpiCommunicator* known = handle != 0 ? find_communicator(handle) : NULL;
  if (known == NULL || known->members == NULL) return;
  free(known->members);
  known->members = NULL;
  __atomic_store_n(&known->handle, 0, __ATOMIC_RELEASE);
}
