#include "agent/inrank/own_file.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/arch.h"

static const char kPreloadPrefix[] = "LD_PRELOAD=";

static const char* name = "";
static const unsigned char* content;
static size_t content_size;

const char* preloaded_name(void) { return name; }

void rename_own_file(const char* path) { name = path; }

/* The loader parts the list at colons and spaces. */
static const char* find_entry(const char* variable, const char* wanted) {
  const char* entry = variable + strlen(kPreloadPrefix);
  while (*entry != '\0') {
    const size_t length = strcspn(entry, ": ");
    if (length > 0 && length == strlen(wanted) && strncmp(entry, wanted, length) == 0) return entry;
    entry += length > 0 ? length : 1;
  }
  return NULL;
}

long find_preload_variable(char* const* environment) {
  for (long index = 0; environment != NULL && environment[index] != NULL; ++index) {
    if (strncmp(environment[index], kPreloadPrefix, strlen(kPreloadPrefix)) == 0 &&
        find_entry(environment[index], name) != NULL)
      return index;
  }
  return -1;
}

void replace_in_preload_variable(const char* variable, const char* path, char* result) {
  const char* start = find_entry(variable, name);
  const char* rest = start + strlen(name);
  if (*path == '\0' && start > variable + strlen(kPreloadPrefix)) {
    --start;
  } else if (*path == '\0' && *rest != '\0') {
    ++rest;
  }
  stpcpy(stpcpy(mempcpy(result, variable, (size_t)(start - variable)), path), rest);
}

void remember_own_file(void) {
  Dl_info library;
  if (dladdr(&name, &library) == 0 || library.dli_fname[0] != '/') return;
  name = library.dli_fname;
  const int file = open(name, O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  const off_t size = lseek(file, 0, SEEK_END);
  const void* mapped = size > 0 ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
  close(file);
  if (mapped == MAP_FAILED) return;
  content = mapped;
  content_size = (size_t)size;
}

char* append_number(char* end, unsigned long number) {
  unsigned long place = 1;
  while (number / place >= 10) place *= 10;
  for (; place > 0; place /= 10) *end++ = (char)('0' + number / place % 10);
  *end = '\0';
  return end;
}

/* FNV-1a. It keeps the copies of different releases apart. */
static unsigned long content_hash(void) {
  unsigned hash = 2166136261U;
  for (size_t at = 0; at < content_size; ++at) hash = (hash ^ content[at]) * 16777619U;
  return hash;
}

/* Another user of a shared /tmp must not be able to choose what the job loads. glibc exports lstat only since 2.33. */
static int is_private_folder(const char* path) {
  struct stat status;
  return syscall(SYS_newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/* Other processes may want the same copy at the same time, so it gets its name only when it is whole. */
static void write_copy(const char* path) {
  char draft[kLongestOwnPath];
  append_number(stpcpy(stpcpy(draft, path), "."), (unsigned long)syscall(SYS_gettid));
  const int file = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IXUSR);
  if (file < 0) return;
  const int is_whole = write(file, content, content_size) == (ssize_t)content_size;
  close(file);
  if (!is_whole || syscall(SYS_renameat, AT_FDCWD, draft, AT_FDCWD, path) != 0) unlink(draft);
}

/* A file system in memory goes with its container, and is no part of an image. */
static int copy_to(const char* parent, char* path) {
  struct statfs system;
  if (statfs(parent, &system) != 0 || system.f_type != TMPFS_MAGIC || (system.f_flags & ST_NOEXEC) != 0) return 0;
  char* end = append_number(stpcpy(stpcpy(path, parent), "/rankwatch-library-"), geteuid());
  end = append_number(stpcpy(end, "-"), content_hash());
  mkdir(path, S_IRWXU);
  if (!is_private_folder(path)) return 0;
  stpcpy(end, "/librankwatch-inrank.so");
  if (access(path, R_OK) != 0) write_copy(path);
  return access(path, R_OK) == 0;
}

/* A preloaded library that is missing costs a message, but one whose own libraries are missing stops the program. */
static int has_needed_libraries(void) {
  static const char* const kFolders[] = {(RANKWATCH_MULTIARCH_FOLDER), ("/usr" RANKWATCH_MULTIARCH_FOLDER), "/lib64",
                                         "/usr/lib64", "/usr/lib"};
  for (size_t index = 0; index < sizeof kFolders / sizeof *kFolders; ++index) {
    char path[64];
    char* end = stpcpy(path, kFolders[index]);
    stpcpy(end, "/libdl.so.2");
    if (access(path, R_OK) != 0) continue;
    stpcpy(end, "/libpthread.so.0");
    if (access(path, R_OK) == 0) return 1;
  }
  return 0;
}

/* A write beyond this limit would end the process with SIGXFSZ. */
static int may_write_copy(void) {
  struct rlimit limit;
  return content != NULL && getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= content_size;
}

const char* loadable_path(const char* wanted, char room[kLongestOwnPath]) {
  if (access(wanted, R_OK) == 0) return wanted;
  if (!may_write_copy() || !has_needed_libraries()) return "";
  return copy_to("/tmp", room) || copy_to("/dev/shm", room) ? room : "";
}
