/* This library's file, which the programs that a process starts must be able to load too.
 *
 * A process may enter a container that has no such file. The loader would then print an error for each program there.
 * These functions take no lock and allocate nothing, so they may be called after fork or vfork. */
#pragma once

#include <stddef.h>

enum { kLongestOwnPath = 512 };

/* The name by which LD_PRELOAD gave this library; empty until remember_own_file has succeeded. */
const char* preloaded_name(void);
/* Says that LD_PRELOAD now has this path, which must stay valid. */
void rename_own_file(const char* path);

/* Keeps the file's content within reach, without holding a descriptor. Call it once, while the process starts. */
void remember_own_file(void);

/* A path from which a program can load the library now. That is `wanted` if the file is there. Else it is a copy in
 * /tmp or /dev/shm, where those are in memory, and its path is put in `room`. It is empty if there is no way. */
const char* loadable_path(const char* wanted, char room[kLongestOwnPath]);

/* The place in an environment of the LD_PRELOAD that names this library, or -1. */
long find_preload_variable(char* const* environment);

/* Writes that variable with `path` in this library's place. An empty path takes the library out. `result` needs
 * kLongestOwnPath bytes more than the variable has. */
void replace_in_preload_variable(const char* variable, const char* path, char* result);

/* Appends a number in decimal, and returns the new end. snprintf may allocate. */
char* append_number(char* end, unsigned long number);
