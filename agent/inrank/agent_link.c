#include "agent/inrank/agent_link.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

static struct sockaddr_un address = {.sun_family = AF_UNIX};
static size_t name_length;

int has_agent(void) {
  if (name_length > 0) return 1;
  const char* name = getenv(RANKWATCH_SOCKET_VARIABLE);
  size_t length = 0;
  /* The null in front makes the name abstract. */
  for (; name != NULL && name[length] != '\0' && length + 1 < sizeof address.sun_path; ++length)
    address.sun_path[length + 1] = name[length];
  name_length = length;
  return length > 0;
}

void send_to_agent(int connection, const char* bytes, size_t size) {
  while (size > 0) {
    const ssize_t count = send(connection, bytes, size, MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return;
    bytes += count;
    size -= (size_t)count;
  }
}

static int send_notice(struct Notice notice, int flags) {
  const int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
  if (connection < 0) return -1;
  const struct timeval timeout = {.tv_sec = kNoticeHoldSeconds};
  setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  if (connect(connection, (const struct sockaddr*)&address, offsetof(struct sockaddr_un, sun_path) + 1 + name_length) !=
      0) {
    close(connection);
    return -1;
  }
  notice.tid = (int)syscall(SYS_gettid);
  send_to_agent(connection, (const char*)&notice, sizeof notice);
  return connection;
}

int notify_agent(struct Notice notice) { return send_notice(notice, 0); }

void tell_agent(struct Notice notice, const char* text, size_t size) {
  const int saved = errno;
  const int connection = send_notice(notice, SOCK_NONBLOCK);
  if (connection >= 0) {
    send_to_agent(connection, text, size);
    close(connection);
  }
  errno = saved;
}

void await_close(int connection, int tenths) {
  struct pollfd closed = {.fd = connection, .events = POLLIN};
  /* In slices, so that signals can neither end the wait nor prolong it. */
  for (int slice = 0; slice < tenths && poll(&closed, 1, 100) <= 0;) ++slice;
  close(closed.fd);
}

void await_snapshot(struct Notice notice) {
  notice.kind = kNoticeDying;
  const int connection = notify_agent(notice);
  if (connection >= 0) await_close(connection, 10 * kNoticeHoldSeconds);
}
