/* Forks while other threads start threads. Each child loads a library and exits, which both take the loader's locks. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void* do_nothing(void* unused) { return unused; }

static void* start_threads(void* unused) {
  for (pthread_t thread = 0; pthread_create(&thread, NULL, do_nothing, NULL) == 0;) pthread_join(thread, NULL);
  return unused;
}

int main(void) {
  pthread_t thread = 0;
  for (int index = 0; index < 3; ++index) pthread_create(&thread, NULL, start_threads, NULL);
  for (int child = 0; child < 1500; ++child) {
    if (fork() == 0) {
      alarm(30);
      exit(dlopen("libm.so.6", RTLD_NOW) == NULL);
    }
    int status = 0;
    wait(&status);
    if (status == 0) continue;
    printf("child %d ended with wait status %d\n", child, status);
    return 1;
  }
  return 0;
}
