/* Dies in the way that its argument names. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int* volatile nowhere;

__attribute__((noinline)) static void write_through_null(void) { *nowhere = 1; }

/* NOLINTNEXTLINE(misc-no-recursion) */
__attribute__((noinline)) static int descend(const volatile char* above) {
  const volatile char room[256] = {*above};
  return nowhere != NULL ? 0 : descend(room) + room[1];
}

static void own_handler(int number) { _exit(number == SIGSEGV ? 42 : 1); }

int main(int argc, char** argv) {
  const char* way = argc > 1 ? argv[1] : "";
  if (strcmp(way, "overflow") == 0) return descend(way);
  if (strcmp(way, "abort") == 0) abort();
  if (strcmp(way, "handled") == 0 && signal(SIGSEGV, own_handler) != SIG_DFL) puts("another handler was there");
  fflush(stdout);
  write_through_null();
  return 0;
}
