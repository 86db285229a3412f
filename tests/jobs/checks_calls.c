/* Makes large blocking system calls, and uses signals, timers and fork, until the file `finish` exists, and checks
 * every result and every byte. It prints each difference from what a call returns when no signal comes, and exits with
 * 1 if there was any. It forks only if it has an argument. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { kSize = 8 << 20, kFirstPart = 3 << 20, kDatagram = 1000 };

static char pattern[kSize];
static int pattern_file;
static int has_children;
static atomic_int differences;

static void expect(const char* call, long result, long wanted) {
  if (result == wanted) return;
  printf("%s returned %ld, not %ld (%s)\n", call, result, wanted, result < 0 ? strerror(errno) : "no error");
  ++differences;
}

static int goes_on(void) { return differences == 0 && access("finish", F_OK) != 0; }

struct Stream {
  int ends[2];
  int is_socket;
};

static void* send_pattern(void* argument) {
  const struct Stream* stream = argument;
  const int fd = stream->ends[1];
  struct iovec parts[] = {{pattern, kFirstPart}, {pattern, 0}, {pattern + kFirstPart, kSize - kFirstPart}};
  while (goes_on()) {
    expect("write", write(fd, pattern, kSize), kSize);
    expect("writev", writev(fd, parts, 3), kSize);
    if (!stream->is_socket) continue;
    expect("send", send(fd, pattern, kSize, 0), kSize);
    expect("sendmsg", sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 3}, 0), kSize);
    expect("sendfile", sendfile(fd, pattern_file, &(off_t){0}, kSize), kSize);
  }
  close(fd);
  return NULL;
}

static long read_whole(int fd, char* buffer) {
  long total = 0;
  for (long count = 0; total < kSize && (count = read(fd, buffer + total, kSize - total)) > 0;) total += count;
  return total;
}

static void* receive_pattern(void* argument) {
  const struct Stream* stream = argument;
  const int fd = stream->ends[0];
  char* buffer = malloc(kSize);
  struct iovec parts[] = {{buffer, kFirstPart}, {buffer + kFirstPart, kSize - kFirstPart}};
  for (int round = 0;; ++round) {
    long count = 0;
    if (!stream->is_socket) {
      count = read_whole(fd, buffer);
    } else if (round % 2 == 0) {
      count = recv(fd, buffer, kSize, MSG_WAITALL);
    } else {
      count = recvmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_WAITALL);
    }
    if (count == 0) break;
    expect("a receive", count, kSize);
    expect("memcmp", memcmp(buffer, pattern, kSize), 0);
    memset(buffer, 0, kSize);
  }
  free(buffer);
  return NULL;
}

/* These calls are meant to return less than was asked for, and must not wait for more. */
static void* make_short_calls(void* unused) {
  int datagrams[2];
  int full[2];
  char buffer[2 * kDatagram];
  socketpair(AF_UNIX, SOCK_DGRAM, 0, datagrams);
  expect("pipe2", pipe2(full, O_NONBLOCK), 0);
  const int room = fcntl(full[0], F_GETPIPE_SZ);
  const int no_events = epoll_create1(0);
  for (int round = 0; goes_on(); ++round) {
    expect("send of a datagram", send(datagrams[0], pattern, kDatagram, 0), kDatagram);
    expect("recv of a datagram", recv(datagrams[1], buffer, sizeof buffer, MSG_WAITALL), kDatagram);
    expect("write that does not block", write(full[1], pattern, kSize), room);
    while (read(full[0], buffer, sizeof buffer) > 0) continue;
    if (round % 16 == 0) expect("epoll_wait", epoll_wait(no_events, &(struct epoll_event){0}, 1, 1), 0);
  }
  return unused;
}

static atomic_long signals_handled;

static void count_signal(int number) { signals_handled += number > 0; }

static long nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Every signal arrives once, no timer ends early, and every child's status is there. */
static void* use_signals_timers_and_children(void* unused) {
  enum { kNap = 2000000 };
  signal(SIGRTMIN, count_signal);
  sigset_t never;
  sigemptyset(&never);
  sigaddset(&never, SIGUSR2);
  for (long sent = 0; goes_on();) {
    for (int index = 0; index < 500; ++index, ++sent) pthread_kill(pthread_self(), SIGRTMIN);
    expect("the count of signals", signals_handled, sent);
    const long start = nanoseconds();
    expect("nanosleep", nanosleep(&(struct timespec){.tv_nsec = kNap}, NULL), 0);
    expect("the error of sigtimedwait", sigtimedwait(&never, NULL, &(struct timespec){.tv_nsec = kNap}) < 0 ? errno : 0,
           EAGAIN);
    expect("whether both timers took their time", nanoseconds() - start >= 2 * kNap, 1);
    if (!has_children) continue;
    const pid_t child = fork();
    if (child == 0) _exit(7);
    int status = 0;
    expect("waitpid", waitpid(child, &status, WUNTRACED), child);
    expect("a child's status", status, 7 << 8);
  }
  return unused;
}

static void read_random_bytes(void) {
  char* buffer = malloc(kSize);
  const int random = open("/dev/urandom", O_RDONLY);
  while (goes_on()) {
    expect("read of /dev/urandom", read(random, buffer, kSize), kSize);
    expect("getrandom", syscall(SYS_getrandom, buffer, kSize, 0), kSize);
  }
  free(buffer);
}

static void connect_by_tcp(int ends[2]) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  expect("bind", bind(listener, (struct sockaddr*)&address, sizeof address), 0);
  listen(listener, 1);
  getsockname(listener, (struct sockaddr*)&address, &(socklen_t){sizeof address});
  ends[1] = socket(AF_INET, SOCK_STREAM, 0);
  expect("connect", connect(ends[1], (struct sockaddr*)&address, sizeof address), 0);
  ends[0] = accept(listener, NULL, NULL);
}

int main(int count, char** arguments) {
  has_children = count > 1 && arguments[1] != NULL;
  for (int index = 0; index < kSize; ++index) pattern[index] = (char)(index % 251);
  pattern_file = memfd_create("pattern", 0);
  expect("write to a file", write(pattern_file, pattern, kSize), kSize);
  struct Stream streams[3] = {{.is_socket = 0}, {.is_socket = 1}, {.is_socket = 1}};
  expect("pipe", pipe(streams[0].ends), 0);
  socketpair(AF_UNIX, SOCK_STREAM, 0, streams[1].ends);
  connect_by_tcp(streams[2].ends);

  pthread_t threads[8];
  for (int index = 0; index < 6; ++index)
    pthread_create(&threads[index], NULL, index % 2 == 0 ? send_pattern : receive_pattern, &streams[index / 2]);
  pthread_create(&threads[6], NULL, make_short_calls, NULL);
  pthread_create(&threads[7], NULL, use_signals_timers_and_children, NULL);
  puts("up");
  fflush(stdout);
  read_random_bytes();
  for (int index = 0; index < 8; ++index) pthread_join(threads[index], NULL);
  return differences != 0;
}
