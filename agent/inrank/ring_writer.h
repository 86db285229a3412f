/* Writes this process's NCCL calls to its rings. After `open_ring`, nothing here locks, allocates or calls the kernel.
 */
#pragma once

#include "agent/inrank/nccl_events.h"
#include "agent/inrank/nccl_rings.h"

/* Null if there is no room, or the communicator has a single member. */
struct Ring* open_ring(const struct Init* init, int has_kernel_events);
void close_ring(struct Ring* ring);
/* Null for anything but a ring of this process. NCCL may hand over the context of another, which relays for this one.
 */
struct Ring* ring_of(void* context);
/* Null before the first `open_ring`, or if that failed. */
struct RingsHead* rings_head(void);

/* Returns the call's number. */
unsigned long add_collective(struct Ring* ring, const char* call, size_t count, const char* type, int root);
/* Returns the count of running channels that the transfer belongs to, or null. */
int* add_transfer(struct Ring* ring, const struct P2p* event);

/* `running` is a count within a ring. Times are the GPU's. */
void begin_kernel(int* running, unsigned long time);
void end_kernel(int* running, unsigned long time);
