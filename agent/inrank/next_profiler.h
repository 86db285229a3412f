/* Passes NCCL's events on to the user's own profiler, since NCCL loads only one.
 *
 * That profiler's handles go back to NCCL unchanged, so it sees its own as parents. */
#pragma once

#include "agent/inrank/nccl_events.h"

/* The context or handle of whatever has none. A group without a handle would have no collectives reported. */
extern char no_handle;

enum NextProfiler { kNoNextProfiler, kHasNextProfiler, kLostNextProfiler };
/* Loads it as NCCL would have. `version` is that of the interface through which NCCL calls us. */
enum NextProfiler load_next_profiler(int version);
int has_next_profiler(void);

/* Returns the context to give to NCCL, which holds `own` and the other profiler's. */
void* init_next(const struct Init* init, void* own, int own_mask);
/* The `own` of a context. A context of another process is returned as it is. */
void* own_context(void* context);
int start_next(void* context, void** handle, void* event);
int stop_next(void* handle);
int state_next(void* handle, int state, void* arguments);
void finalize_next(void* context);
