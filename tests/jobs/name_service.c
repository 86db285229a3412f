/* A module for nsswitch.conf, as SSSD has one. It alone knows the host "known-to-lab", and an account for any id. */
#include <arpa/inet.h>
#include <netdb.h>
#include <nss.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

enum nss_status _nss_lab_gethostbyname2_r(const char* name, int family, struct hostent* host, char* room, size_t size,
                                          int* error, int* host_error) {
  static struct in_addr address;
  static char* addresses[] = {(char*)&address, NULL};
  static char* aliases[] = {NULL};
  *host_error = HOST_NOT_FOUND;
  if (family != AF_INET || strcmp(name, "known-to-lab") != 0) return NSS_STATUS_NOTFOUND;
  inet_pton(AF_INET, getenv("LAB_ADDRESS"), &address);
  *host = (struct hostent){"known-to-lab", aliases, AF_INET, sizeof address, addresses};
  return NSS_STATUS_SUCCESS;
}

enum nss_status _nss_lab_getpwuid_r(uid_t uid, struct passwd* account, char* room, size_t size, int* error) {
  *account = (struct passwd){getenv("LAB_USER"), "*", uid, uid, "", getenv("LAB_HOME"), "/bin/sh"};
  return NSS_STATUS_SUCCESS;
}
/* NOLINTEND(misc-unused-parameters) */
