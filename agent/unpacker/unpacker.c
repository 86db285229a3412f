// The front of the file that is uploaded to a node. Behind it, in zstd, come the bundle's files, each after a line
// "NAME SIZE"; an empty line ends them. It is static, since the node's own glibc may be too old for it.
//
//   UPLOAD DRAFTS BUNDLE    writes each file in DRAFTS, and moves it to BUNDLE once it is whole
#include <elf.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

static ZSTD_DStream* stream;
static ZSTD_inBuffer packed;

static void require(bool holds) {
  if (!holds) _exit(1);
}

// A program's section headers are its last bytes.
static void find_packed(const char* path) {
  struct stat status;
  const int file = open(path, O_RDONLY);
  require(file >= 0 && fstat(file, &status) == 0);
  const Elf64_Ehdr* self = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  require(self != MAP_FAILED);
  packed = (ZSTD_inBuffer){self, status.st_size, self->e_shoff + (size_t)self->e_shnum * self->e_shentsize};
  require(packed.pos < packed.size);
}

static void take(void* bytes, size_t count) {
  ZSTD_outBuffer output = {bytes, count, 0};
  while (output.pos < count) {
    const size_t before = packed.pos + output.pos;
    require(!ZSTD_isError(ZSTD_decompressStream(stream, &output, &packed)) && packed.pos + output.pos > before);
  }
}

// False for an empty one.
static bool take_line(char* line, size_t room) {
  for (size_t length = 0;; ++length) {
    require(length < room);
    take(line + length, 1);
    if (line[length] != '\n') continue;
    line[length] = '\0';
    return length > 0;
  }
}

static void copy_out(int file, size_t size) {
  static char piece[128 << 10];
  while (size > 0) {
    const size_t count = size < sizeof piece ? size : sizeof piece;
    take(piece, count);
    require(write(file, piece, count) == (ssize_t)count);
    size -= count;
  }
}

int main(int argc, char** argv) {
  require(argc == 3);
  find_packed(argv[0]);
  stream = ZSTD_createDStream();
  const int drafts = open(argv[1], O_RDONLY | O_DIRECTORY);
  const int bundle = open(argv[2], O_RDONLY | O_DIRECTORY);
  require(stream != NULL && drafts >= 0 && bundle >= 0);
  umask(0);
  for (char name[320]; take_line(name, sizeof name);) {
    char* size = strchr(name, ' ');
    require(size != NULL);
    *size++ = '\0';
    const int file = openat(drafts, name, O_WRONLY | O_CREAT | O_EXCL, 0700);
    require(file >= 0);
    copy_out(file, strtoul(size, NULL, 10));
    require(close(file) == 0 && renameat(drafts, name, bundle, name) == 0);
  }
  return 0;
}
