/* Passes a token round an MPI ring and sums it, with optional faults.
 * The job never says which fault or rank was chosen; truth.json holds the answers.
 *
 *   mpicc -g -O1 ring.c -o ring
 *   mpirun -np 4 ./ring --fault unmatched-recv --at-rank 2 --at-step 20 --steps 60
 */
#define _POSIX_C_SOURCE 200809L

#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define NOINLINE __attribute__((noinline))

enum { TOKEN_TAG = 1, UNUSED_TAG = 2, LOG_EVERY = 5 };

typedef void (*Fault)(void);

typedef struct {
  Fault fault;
  int at_rank;
  int at_step;
  int steps;
} Options;

static NOINLINE void receive_unsent_message(void) {
  int value;
  MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, UNUSED_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static NOINLINE void write_null_pointer(void) {
  volatile int* volatile target = NULL;
  *target = 1;
}

static NOINLINE void abort_process(void) { abort(); }

static NOINLINE void give_up(void) { MPI_Abort(MPI_COMM_WORLD, 7); }

static void do_nothing(void) {}

static Fault find_fault(const char* name) {
  if (strcmp(name, "unmatched-recv") == 0) return receive_unsent_message;
  if (strcmp(name, "segfault") == 0) return write_null_pointer;
  if (strcmp(name, "abort") == 0) return abort_process;
  if (strcmp(name, "mpi-abort") == 0) return give_up;
  if (strcmp(name, "none") == 0) return do_nothing;
  return NULL;
}

static bool parse_options(int argc, char** argv, Options* options) {
  for (int i = 1; i + 1 < argc; i += 2) {
    const char *flag = argv[i], *value = argv[i + 1];
    if (strcmp(flag, "--fault") == 0)
      options->fault = find_fault(value);
    else if (strcmp(flag, "--at-rank") == 0)
      options->at_rank = atoi(value);
    else if (strcmp(flag, "--at-step") == 0)
      options->at_step = atoi(value);
    else if (strcmp(flag, "--steps") == 0)
      options->steps = atoi(value);
    else
      return false;
  }
  return argc % 2 == 1 && options->fault != NULL;
}

static NOINLINE int pass_token(int token, int rank, int size) {
  MPI_Sendrecv_replace(&token, 1, MPI_INT, (rank + 1) % size, TOKEN_TAG, (rank + size - 1) % size, TOKEN_TAG,
                       MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return token;
}

static NOINLINE int sum_tokens(int token) {
  int sum;
  MPI_Allreduce(&token, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  return sum;
}

int main(int argc, char** argv) {
  Options options = {.fault = do_nothing, .at_rank = 2, .at_step = 20, .steps = 60};
  if (!parse_options(argc, argv, &options)) {
    fputs("usage: ring [--fault NAME] [--at-rank R] [--at-step S] [--steps N]\n", stderr);
    return 2;
  }

  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);

  const struct timespec step_time = {.tv_nsec = 100 * 1000 * 1000};
  int token = rank;
  for (int step = 0; step < options.steps; ++step) {
    if (rank == options.at_rank && step == options.at_step) options.fault();
    nanosleep(&step_time, NULL);
    token = pass_token(token, rank, size) + 1;
    const int sum = sum_tokens(token);
    if (rank == 0 && (step + 1) % LOG_EVERY == 0) {
      printf("step %d sum %d\n", step + 1, sum);
      fflush(stdout);
    }
  }

  MPI_Finalize();
  return 0;
}
