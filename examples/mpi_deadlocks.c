/* `mpi_deadlocks CASE`, on two ranks: each case but `even` deadlocks after some healthy steps. */
#include <mpi.h>
#include <string.h>
#include <unistd.h>

static int rank;
static double values[1 << 16];

static void receive_first(void) {
  MPI_Recv(values, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Send(values, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD);
}

static void send_first(void) {
  MPI_Ssend(values, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD);
  MPI_Recv(values, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void other_tag(void) {
  MPI_Request request;
  if (rank == 0) {
    MPI_Send(values, 1, MPI_DOUBLE, 1, 1, MPI_COMM_WORLD);
    return;
  }
  MPI_Irecv(values, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void other_communicator(void) {
  MPI_Comm copy;
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  if (rank == 0) MPI_Ssend(values, 1, MPI_DOUBLE, 1, 0, copy);
  if (rank == 1) MPI_Recv(values, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const char* name = argv[1];
  for (int step = 0; step < (strcmp(name, "even") == 0 ? 150 : 10); ++step) {
    usleep(50000);
    MPI_Allreduce(MPI_IN_PLACE, values, 1024, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
  if (strcmp(name, "receive-first") == 0) receive_first();
  if (strcmp(name, "send-first") == 0) send_first();
  if (strcmp(name, "other-tag") == 0) other_tag();
  if (strcmp(name, "other-communicator") == 0) other_communicator();
  if (strcmp(name, "other-root") == 0) MPI_Bcast(values, 1 << 16, MPI_DOUBLE, 1 - rank, MPI_COMM_WORLD);
  if (strcmp(name, "finalize") == 0 && rank == 0) MPI_Bcast(values, 1, MPI_DOUBLE, 1, MPI_COMM_WORLD);
  MPI_Finalize();
  return 0;
}
