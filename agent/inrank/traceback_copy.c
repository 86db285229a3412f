/* Sends the agent a copy of each traceback that Python prints with no rank's number in front. The ranks below a
 * launcher share its standard error, so nothing else says which of them has printed it. */
#include <dlfcn.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "agent/inrank/agent_link.h"

/* Python prints a traceback line by line, so what follows its first line is copied for a while. */
enum { kCopiedSeconds = 2, kMostPieces = 1000 };

/* Python's first lines for an error of the program, of a thread or a finalizer, and of a multiprocessing child. */
static const char* const kFirstLines[] = {"Traceback (most recent call last)", "Exception in thread",
                                          "Exception ignored", "Process "};

extern int Py_IsInitialized(void) __attribute__((weak));

static ssize_t (*next_write)(int, const void*, size_t);

static int starts_traceback(const char* text, size_t size) {
  for (size_t index = 0; index < sizeof kFirstLines / sizeof *kFirstLines; ++index) {
    const size_t length = strlen(kFirstLines[index]);
    if (size >= length && memcmp(text, kFirstLines[index], length) == 0) return 1;
  }
  return 0;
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
static void copy_if_pickled_traceback(const char* bytes, size_t size) {
  enum { kProtocolMark = 0x80, kLongestHead = 64, kTail = 2 };
  if (size < kLongestHead + kTail || (unsigned char)bytes[0] != kProtocolMark) return;
  const char* text = memmem(bytes, kLongestHead, kFirstLines[0], strlen(kFirstLines[0]));
  if (text != NULL) copy_if_traceback(text, size - kTail - (size_t)(text - bytes));
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved ones */
EXPORTED ssize_t write(int fd, const void* bytes, size_t size) {
  /* Other libraries' constructors may run before ours. */
  if (next_write == NULL) return syscall(SYS_write, fd, bytes, size);
  if (Py_IsInitialized == NULL) return next_write(fd, bytes, size);
  const ssize_t count = next_write(fd, bytes, size);
  if (count > 0 && has_agent())
    (fd == STDERR_FILENO ? copy_if_traceback : copy_if_pickled_traceback)(bytes, (size_t)count);
  return count;
}

__attribute__((constructor)) static void find_next_write(void) { *(void**)&next_write = dlsym(RTLD_NEXT, "write"); }
