/* Holds a Python process that has just printed the error which ends it, until the agent has read the variables of that
 * error's frames. They are gone by the time that it exits. */
#pragma once

#include <stddef.h>

/* Call these after Python's own `write`, which is then about to take the GIL anyway. `caller` is an address in it. */
void note_printed_heading(const void* caller);
void note_printed_text(const char* text, size_t size);
/* A rank of torch.multiprocessing.spawn has caught its error, and has stored it for the parent. */
void note_pickled_error(const void* caller);
