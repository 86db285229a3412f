/* Lists the loaded libraries without harm to forked children.
 *
 * dl_iterate_phdr takes a lock of the loader that glibc does not reset after fork. A child that inherits it held waits
 * forever in its next dlopen, C++ exception or dl_iterate_phdr. */
#pragma once

#include <link.h>

/* Like dl_iterate_phdr, but no fork happens during it. It returns 0 at once while another thread forks, and in the
 * child of a process with threads, where one of those may have left the lock held. */
int search_libraries(int (*visit)(struct dl_phdr_info*, size_t, void*), void* data);

/* Call it whenever this process starts a thread. */
void note_new_thread(void);
