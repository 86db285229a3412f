/* Finds the function that one of this library's stands in for. */
#pragma once

/* Python loads its extensions with RTLD_LOCAL. The function is then not the next one, and is found through `caller`,
 * which is an address in the code that has called it, or else in `library`, which may be NULL. NULL if there is none.
 */
void* next_function(const char* name, const void* caller, const char* library);
