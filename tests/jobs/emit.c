// emit LINES LENGTH: one write for each line, which holds its writer, its number, and a fill that follows from both.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char** argv) {
  static char line[1 << 16];
  if (argc != 3) return 2;
  const long lines = strtol(argv[1], NULL, 10);
  const long length = strtol(argv[2], NULL, 10);
  const int writer = getpid();
  for (long number = 0; number < lines; ++number) {
    memset(line, 'a' + writer % 26, length);
    line[snprintf(line, sizeof line, "@%08d %08ld", writer, number)] = ' ';
    line[length - 1] = '\n';
    if (write(STDOUT_FILENO, line, length) != length) return 1;
  }
  return 0;
}
