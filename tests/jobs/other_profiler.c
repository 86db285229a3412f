/* A user's own NCCL profiler, of interface VERSION. At the end it prints what it has been given. */
#include <stdio.h>

#ifndef VERSION
#define VERSION 4
#endif
#define JOIN(first, second) first##second
#define TABLE(version) JOIN(ncclProfiler_v, version)

enum { kGroup = 1, kColl = 2 };

struct Event {
  unsigned char kind;
  const void* parent;
};

static char own_context;
static char group;
static char collective;
static int started;
static int stopped;
static int foreign; /* events that it has not asked for, and contexts or handles that are not its own */

static int begin(void** context, int* mask) {
  *context = &own_context;
  *mask = kGroup | kColl;
  return 0;
}

#if VERSION >= 5
static int init(void** context, unsigned long id, int* mask) { return (void)id, begin(context, mask); }
#else
static int init(void** context, int* mask) { return begin(context, mask); }
#endif

static int start(void* context, void** handle, const struct Event* event) {
  foreign += context != &own_context || (VERSION < 5 && event->kind != kGroup && event->kind != kColl);
  foreign += event->kind == kColl && event->parent != (VERSION < 5 ? &group : NULL);
  *handle = event->kind == kGroup ? &group : event->kind == kColl ? &collective : NULL;
  started += event->kind == kColl;
  return 0;
}

static int stop(void* handle) {
  foreign += handle != &group && handle != &collective;
  stopped += handle == &collective;
  return 0;
}

static int finalize(void* context) {
  printf("profiler: %d started, %d stopped, %d foreign\n", started, stopped, foreign + (context != &own_context));
  return 0;
}

const void* const TABLE(VERSION)[] = {"other", init, start, stop, NULL, finalize};
