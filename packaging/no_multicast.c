/* Stands in for the start of OpenPGM, which libzmq makes for a multicast transport that rankwatch never uses. It would
 * look up a protocol's number, and so load the host's NSS modules, which need not fit the glibc that we bring. */
#include <stdbool.h>

bool __wrap_pgm_init(void* error) {
  (void)error;
  return true;
}

bool __wrap_pgm_shutdown(void) { return true; }
