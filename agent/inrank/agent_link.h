/* The way from a rank to its agent. Everything here may be called in a signal handler. */
#pragma once

#include <stddef.h>

#include "agent/inrank/protocol.h"

#define EXPORTED __attribute__((visibility("default")))

/* Whether this process has an agent. The first call reads the environment. */
int has_agent(void);

/* A connection on which the notice has been sent, or -1. */
int notify_agent(struct Notice notice);
/* Sends the notice, and the text behind it, only as far as that takes no waiting. */
void tell_agent(struct Notice notice, const char* text, size_t size);
void send_to_agent(int connection, const char* bytes, size_t size);

/* Waits for at most so many tenths of a second, and closes our end. */
void await_close(int connection, int tenths);
void await_snapshot(struct Notice notice);
