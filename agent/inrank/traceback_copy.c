/* Sends the agent a copy of each traceback that Python prints with no rank's number in front. The ranks below a
 * launcher share its standard error, so nothing else says which of them has printed it. */
#include <dlfcn.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "agent/inrank/agent_link.h"
#include "agent/inrank/uncaught_error.h"

/* Python prints a traceback line by line, so what follows its first line is copied for a while. */
enum { kCopiedSeconds = 2, kMostPieces = 1000 };

static const char kHeading[] = "Traceback (most recent call last)";

extern int Py_IsInitialized(void) __attribute__((weak));

static ssize_t (*next_write)(int, const void*, size_t);

static int starts_with(const char* text, size_t size, const char* start) {
  return size >= strlen(start) && memcmp(text, start, strlen(start)) == 0;
}

/* A logger puts its message before the heading. */
static int has_heading(const char* text, size_t size) {
  enum { kLongestMessage = 512 };
  return memmem(text, size < kLongestMessage ? size : kLongestMessage, kHeading, strlen(kHeading)) != NULL;
}

/* The error of a thread or a finalizer has a line of its own before the heading. */
static int starts_traceback(const char* text, size_t size) {
  if (starts_with(text, size, "[rank")) return 0;
  return starts_with(text, size, "Exception in thread") || starts_with(text, size, "Exception ignored") ||
         has_heading(text, size);
}

static void copy_if_traceback(const char* text, size_t size) {
  static time_t began_at;
  static unsigned pieces;
  static unsigned first_piece;
  if (starts_traceback(text, size)) {
    began_at = time(NULL);
    first_piece = pieces;
  }
  if (began_at != 0 && (time(NULL) - began_at > kCopiedSeconds || pieces - first_piece >= kMostPieces)) began_at = 0;
  if (began_at == 0) return;
  tell_agent((struct Notice){.kind = kNoticeTraceback, .code = (int)pieces++}, text,
             size < kLargestTracebackPiece ? size : kLargestTracebackPiece);
}

/* A rank of torch.multiprocessing.spawn pickles its traceback into a file, and the parent prints only one of those. */
static void copy_if_pickled_traceback(const char* bytes, size_t size, const void* caller) {
  enum { kProtocolMark = 0x80, kLongestHead = 64, kTail = 2 };
  if (size < kLongestHead + kTail || (unsigned char)bytes[0] != kProtocolMark) return;
  const char* text = memmem(bytes, kLongestHead, kHeading, strlen(kHeading));
  if (text == NULL) return;
  copy_if_traceback(text, size - kTail - (size_t)(text - bytes));
  note_pickled_error(caller);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved ones */
EXPORTED ssize_t write(int fd, const void* bytes, size_t size) {
  /* Other libraries' constructors may run before ours. */
  if (next_write == NULL) return syscall(SYS_write, fd, bytes, size);
  if (Py_IsInitialized == NULL) return next_write(fd, bytes, size);
  const ssize_t count = next_write(fd, bytes, size);
  if (count <= 0 || !has_agent()) return count;
  if (fd == STDOUT_FILENO || fd == STDERR_FILENO) {
    copy_if_traceback(bytes, (size_t)count);
    if (has_heading(bytes, (size_t)count)) note_printed_heading(__builtin_return_address(0));
    note_printed_text(bytes, (size_t)count);
  } else {
    copy_if_pickled_traceback(bytes, (size_t)count, __builtin_return_address(0));
  }
  return count;
}

__attribute__((constructor)) static void find_next_write(void) { *(void**)&next_write = dlsym(RTLD_NEXT, "write"); }
