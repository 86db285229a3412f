#include "agent/inrank/uncaught_error.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/inrank/agent_link.h"

enum { kLongestHoldInTenths = 20, kMostHolds = 3, kLongestLineStart = 32 };

extern int Py_IsInitialized(void) __attribute__((weak));
extern int PyGILState_Ensure(void) __attribute__((weak));
extern void PyGILState_Release(int state) __attribute__((weak));
extern void* PySys_GetObject(const char* name) __attribute__((weak));
extern void PyErr_GetExcInfo(void** type, void** value, void** traceback) __attribute__((weak));
extern void Py_DecRef(void* object) __attribute__((weak));

static void* error_to_hold_for;
static char line_start[kLongestLineStart];
static size_t line_length;

static int is_main_thread(void) { return syscall(SYS_gettid) == getpid(); }

static int may_take_gil(const void* caller) {
  Dl_info writer;
  Dl_info python;
  int (*function)(void) = Py_IsInitialized;
  return is_main_thread() && PyGILState_Ensure != NULL && PyGILState_Release != NULL && PySys_GetObject != NULL &&
         PyErr_GetExcInfo != NULL && Py_DecRef != NULL && Py_IsInitialized() && dladdr(caller, &writer) != 0 &&
         dladdr(*(void**)&function, &python) != 0 && writer.dli_fbase == python.dli_fbase;
}

static void hold_for(void* error) {
  static void* last;
  static int holds;
  if (error == NULL || error == last || ++holds > kMostHolds) return;
  last = error;
  const int connection = notify_agent((struct Notice){.kind = kNoticeError, .address = (unsigned long)error});
  if (connection >= 0) await_close(connection, kLongestHoldInTenths);
}

/* Python sets sys.last_value before it prints an uncaught error. For one that is only logged it does not. */
void note_printed_heading(const void* caller) {
  const int saved = errno;
  if (may_take_gil(caller)) {
    const int state = PyGILState_Ensure();
    error_to_hold_for = PySys_GetObject("last_value");
    PyGILState_Release(state);
    line_length = 0;
  }
  errno = saved;
}

/* The lines of frames are indented, also behind PyTorch's "[rank3]: ". */
static int is_line_of_error(void) {
  const char* start = line_start;
  line_start[line_length] = '\0';
  if (strncmp(start, "[rank", strlen("[rank")) == 0 && strstr(start, "]: ") != NULL) start = strstr(start, "]: ") + 3;
  return *start != ' ' && *start != '\0' && strstr(start, "Traceback") == NULL;
}

/* The hold comes after the error's own line, so that a job which is stopped meanwhile has still printed it. */
void note_printed_text(const char* text, size_t size) {
  if (error_to_hold_for == NULL || !is_main_thread()) return;
  for (size_t at = 0; at < size; ++at) {
    if (text[at] != '\n') {
      if (line_length + 1 < kLongestLineStart) line_start[line_length++] = text[at];
    } else if (is_line_of_error()) {
      const int saved = errno;
      hold_for(error_to_hold_for);
      error_to_hold_for = NULL;
      errno = saved;
      return;
    } else {
      line_length = 0;
    }
  }
}

void note_pickled_error(const void* caller) {
  const int saved = errno;
  if (may_take_gil(caller)) {
    void* parts[3] = {NULL, NULL, NULL};
    const int state = PyGILState_Ensure();
    PyErr_GetExcInfo(&parts[0], &parts[1], &parts[2]);
    /* The handler that is running keeps the error alive. */
    for (int part = 0; part < 3; ++part) Py_DecRef(parts[part]);
    PyGILState_Release(state);
    hold_for(parts[1]);
  }
  errno = saved;
}
