#include "agent/inrank/next_function.h"

#include <dlfcn.h>
#include <errno.h>
#include <stddef.h>

static int is_ours(const void* function) {
  static const char marker = 1;
  Dl_info ours;
  Dl_info theirs;
  return dladdr(&marker, &ours) != 0 && dladdr(function, &theirs) != 0 && ours.dli_fbase == theirs.dli_fbase;
}

void* next_function(const char* name, const void* caller, const char* library) {
  const int saved = errno;
  void* function = dlsym(RTLD_NEXT, name);
  Dl_info place;
  const char* files[] = {dladdr(caller, &place) != 0 ? place.dli_fname : NULL, library};
  for (int index = 0; index < 2 && function == NULL; ++index) {
    void* handle = files[index] != NULL ? dlopen(files[index], RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (handle != NULL) function = dlsym(handle, name);
    if (function != NULL && is_ours(function)) function = NULL;
  }
  errno = saved;
  return function;
}
