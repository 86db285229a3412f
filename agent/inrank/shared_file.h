/* Memory that the agent reads as a file, and so can read from a stopped or dead process without waiting for it. */
#pragma once

#include <stddef.h>

/* Zeroed memory, of which the agent is told by a notice of that kind. NULL if there is none to be had. */
void* make_shared_file(const char* name, size_t size, int notice_kind);
