/* Takes this library along into a container that cannot see its file, or else takes it out of LD_PRELOAD.
 *
 * bubblewrap, chroot and their like change the mounts and then call libc's exec, where the variable is mended.
 * Apptainer calls the kernel itself, but it passes descriptors on. So it gets the file as a descriptor, and the first
 * program in the container closes that and mends the variable. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/inrank/agent_link.h"
#include "agent/inrank/own_file.h"

static const char kDescriptors[] = "/proc/self/fd/";
enum { kLowestDescriptor = 900 }; /* above those that scripts choose, and below the usual limit of 1024 */
enum { kLongestPreloadVariable = 2048, kMostVariables = 16384 };

typedef int (*Execute)(const char*, char* const*, char* const*);
static Execute next_execve;
static Execute next_execvpe;
static int (*next_execv)(const char*, char* const*);
static int (*next_execvp)(const char*, char* const*);

static void find_execute_functions(void) {
  *(void**)&next_execv = dlsym(RTLD_NEXT, "execv");
  *(void**)&next_execvp = dlsym(RTLD_NEXT, "execvp");
  *(void**)&next_execvpe = dlsym(RTLD_NEXT, "execvpe");
  *(void**)&next_execve = dlsym(RTLD_NEXT, "execve");
}

/* After vfork, the memory is the parent's too, so the new environment is on the stack. */
static int execute_mended(Execute next, const char* program, char* const* arguments, char* const* environment,
                          long preload) {
  size_t count = 0;
  while (environment[count] != NULL) ++count;
  if (count > kMostVariables || strlen(environment[preload]) > kLongestPreloadVariable)
    return next(program, arguments, environment);
  char room[kLongestOwnPath];
  char variable[kLongestPreloadVariable + kLongestOwnPath];
  replace_in_preload_variable(environment[preload], loadable_path(preloaded_name(), room), variable);
  char* mended[count + 1];
  for (size_t index = 0; index <= count; ++index) mended[index] = environment[index];
  mended[preload] = variable;
  return next(program, arguments, mended);
}

/* The place of an LD_PRELOAD that names a file of ours which is gone, or -1. */
static long broken_preload_in(char* const* environment) {
  if (next_execve == NULL) find_execute_functions(); /* another library's constructor may run before ours */
  const long preload = find_preload_variable(environment);
  return preload >= 0 && access(preloaded_name(), R_OK) != 0 ? preload : -1;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved ones */
EXPORTED int execve(const char* path, char* const arguments[], char* const environment[]) {
  const long preload = broken_preload_in(environment);
  if (preload < 0) return next_execve(path, arguments, environment);
  return execute_mended(next_execve, path, arguments, environment, preload);
}

EXPORTED int execv(const char* path, char* const arguments[]) {
  const long preload = broken_preload_in(environ);
  if (preload < 0) return next_execv(path, arguments);
  return execute_mended(next_execve, path, arguments, environ, preload);
}

EXPORTED int execvpe(const char* name, char* const arguments[], char* const environment[]) {
  const long preload = broken_preload_in(environment);
  if (preload < 0) return next_execvpe(name, arguments, environment);
  return execute_mended(next_execvpe, name, arguments, environment, preload);
}

EXPORTED int execvp(const char* name, char* const arguments[]) {
  const long preload = broken_preload_in(environ);
  if (preload < 0) return next_execvp(name, arguments);
  return execute_mended(next_execvpe, name, arguments, environ, preload);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* Empty if it cannot be read whole. */
static const char* target_of(const char* link, char room[kLongestOwnPath]) {
  const ssize_t length = readlink(link, room, kLongestOwnPath);
  room[length > 0 && length < kLongestOwnPath ? length : 0] = '\0';
  return room;
}

static int is_apptainer(void) {
  char room[kLongestOwnPath];
  const char* name = strrchr(target_of("/proc/self/exe", room), '/');
  return name != NULL && (strcmp(name, "/apptainer") == 0 || strcmp(name, "/singularity") == 0);
}

/* The list is changed in place, since a Go program reads the one that it was started with. */
static void set_preloaded_path(long preload, const char* path) {
  static char variable[kLongestPreloadVariable + kLongestOwnPath];
  replace_in_preload_variable(environ[preload], path, variable);
  environ[preload] = variable;
}

static void give_descriptor(long preload) {
  const int file = open(preloaded_name(), O_RDONLY | O_CLOEXEC);
  const int inherited = file >= 0 ? fcntl(file, F_DUPFD, kLowestDescriptor) : -1;
  if (file >= 0) close(file);
  char path[64] = "";
  if (inherited >= 0) append_number(stpcpy(path, kDescriptors), (unsigned long)inherited);
  set_preloaded_path(preload, path);
}

static void take_descriptor(long preload) {
  static char target[kLongestOwnPath];
  static char copy[kLongestOwnPath];
  const char* path = loadable_path(target_of(preloaded_name(), target), copy);
  close(atoi(preloaded_name() + strlen(kDescriptors)));
  set_preloaded_path(preload, path);
  rename_own_file(path);
}

__attribute__((constructor)) static void prepare_for_containers(void) {
  const int saved = errno;
  find_execute_functions();
  remember_own_file();
  const long preload = find_preload_variable(environ);
  if (preload >= 0 && strlen(environ[preload]) <= kLongestPreloadVariable) {
    const int has_descriptor = strncmp(preloaded_name(), kDescriptors, strlen(kDescriptors)) == 0;
    const int starts_container = is_apptainer();
    if (starts_container && !has_descriptor) give_descriptor(preload);
    if (has_descriptor && !starts_container) take_descriptor(preload);
  }
  errno = saved;
}
