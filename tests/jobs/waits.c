/* Has a thread in each kind of wait, and one that computes. Some of the C library's functions here call no other, and
 * on aarch64 their return address is then on no stack. */
#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#define OWN_FRAME __attribute__((noinline)) static

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static volatile long counter;

OWN_FRAME void in_flock(void) { counter = flock(open("lock", O_RDONLY), LOCK_EX); }
OWN_FRAME void in_mutex(void) { counter = pthread_mutex_lock(&mutex); }
OWN_FRAME void in_futex(void) { counter = syscall(SYS_futex, &(int){0}, 0, 0, NULL); }
OWN_FRAME void in_pause(void) { counter = pause(); }

OWN_FRAME void in_read_below_alloca(void) {
  int ends[2];
  char* room = alloca(100 + counter % 2);
  counter = pipe(ends) + read(ends[0], room, 1);
}

OWN_FRAME void handler(int number) { counter = sleep(1000) + number; }

OWN_FRAME void in_handler(void) {
  signal(SIGUSR1, handler);
  counter = raise(SIGUSR1);
}

OWN_FRAME void computing(void) {
  while (counter != -2) counter = 0;
}

static void (*const kWaits[])(void) = {in_flock,   in_mutex, in_futex, in_pause, in_read_below_alloca,
                                       in_handler, computing};

/* The calls are direct, as most of a program's are. */
static void* start(void* wait) {
  if (wait == in_flock) in_flock();
  if (wait == in_futex) in_futex();
  ((void (*)(void))wait)();
  return wait;
}

int main(void) {
  flock(open("lock", O_RDONLY | O_CREAT, 0600), LOCK_EX);
  pthread_mutex_lock(&mutex);
  pthread_t thread;
  for (size_t index = 0; index < sizeof kWaits / sizeof *kWaits; ++index)
    pthread_create(&thread, NULL, start, (void*)kWaits[index]);
  puts("ready");
  fflush(stdout);
  return (int)syscall(SYS_futex, &(int){0}, 0, 0, NULL) + 1;
}
