/* The functions of MPI that the library stands in for, and which of their arguments say what.
 *
 * MPI_Init and the functions that only ask are left out, since programs look for those to learn whether there is an
 * MPI. */
#pragma once

enum MpiKind {
  kMpiSend,
  kMpiReceive,
  kMpiProbe,    /* it waits as a receive does, and takes no message */
  kMpiExchange, /* the arguments of its receive are `second_peer` and the one after it */
  kMpiWait,
  kMpiCollective,
  kMpiMakeCommunicator,
  kMpiFreeCommunicator,
  kMpiFinalize,
};

/* Arguments are counted from 1, and 0 is none. */
struct MpiForm {
  const char* name;
  enum MpiKind kind;
  int communicator;
  int count; /* of elements; in a wait, of requests */
  int peer;  /* or the root */
  int tag;
  int result; /* the request that it starts or waits for, or the communicator that it makes or frees */
  int second_peer;
  int second_count;
  int polls; /* it returns at once, so a loop may call it again and again */
};

/* Name, kind, then the members of MpiForm in their order. A LARGE one also has a variant with 64-bit counts. */
/* clang-format off */
#define RANKWATCH_MPI_FUNCTIONS(PLAIN, LARGE)                       \
  LARGE(Send,                 kMpiSend,       6, 2, 4, 5)           \
  LARGE(Ssend,                kMpiSend,       6, 2, 4, 5)           \
  LARGE(Bsend,                kMpiSend,       6, 2, 4, 5)           \
  LARGE(Rsend,                kMpiSend,       6, 2, 4, 5)           \
  LARGE(Isend,                kMpiSend,       6, 2, 4, 5, 7)        \
  LARGE(Issend,               kMpiSend,       6, 2, 4, 5, 7)        \
  LARGE(Send_init,            kMpiSend,       6, 2, 4, 5, 7)        \
  LARGE(Recv,                 kMpiReceive,    6, 2, 4, 5)           \
  LARGE(Irecv,                kMpiReceive,    6, 2, 4, 5, 7)        \
  LARGE(Recv_init,            kMpiReceive,    6, 2, 4, 5, 7)        \
  PLAIN(Mprobe,               kMpiReceive,    3, 0, 1, 2)           \
  PLAIN(Probe,                kMpiProbe,      3, 0, 1, 2)           \
  PLAIN(Iprobe,               kMpiProbe,      3, 0, 1, 2, 0, 0, 0, 1) \
  PLAIN(Improbe,              kMpiProbe,      3, 0, 1, 2, 0, 0, 0, 1) \
  LARGE(Sendrecv,             kMpiExchange,  11, 2, 4, 5, 0, 9, 7)  \
  LARGE(Sendrecv_replace,     kMpiExchange,   8, 2, 4, 5, 0, 6, 2)  \
  PLAIN(Wait,                 kMpiWait,       0, 0, 0, 0, 1)        \
  PLAIN(Waitall,              kMpiWait,       0, 1, 0, 0, 2)        \
  PLAIN(Waitany,              kMpiWait,       0, 1, 0, 0, 2)        \
  PLAIN(Waitsome,             kMpiWait,       0, 1, 0, 0, 2)        \
  PLAIN(Test,                 kMpiWait,       0, 0, 0, 0, 1, 0, 0, 1) \
  PLAIN(Testall,              kMpiWait,       0, 1, 0, 0, 2, 0, 0, 1) \
  PLAIN(Testany,              kMpiWait,       0, 1, 0, 0, 2, 0, 0, 1) \
  PLAIN(Testsome,             kMpiWait,       0, 1, 0, 0, 2, 0, 0, 1) \
  PLAIN(Barrier,              kMpiCollective, 1)                    \
  PLAIN(Ibarrier,             kMpiCollective, 1, 0, 0, 0, 2)        \
  LARGE(Bcast,                kMpiCollective, 5, 2, 4)              \
  LARGE(Ibcast,               kMpiCollective, 5, 2, 4, 0, 6)        \
  LARGE(Reduce,               kMpiCollective, 7, 3, 6)              \
  LARGE(Ireduce,              kMpiCollective, 7, 3, 6, 0, 8)        \
  LARGE(Allreduce,            kMpiCollective, 6, 3)                 \
  LARGE(Iallreduce,           kMpiCollective, 6, 3, 0, 0, 7)        \
  LARGE(Scan,                 kMpiCollective, 6, 3)                 \
  LARGE(Exscan,               kMpiCollective, 6, 3)                 \
  LARGE(Reduce_scatter_block, kMpiCollective, 6, 3)                 \
  PLAIN(Reduce_scatter,       kMpiCollective, 6)                    \
  LARGE(Gather,               kMpiCollective, 8, 2, 7, 0, 0, 0, 5)  \
  LARGE(Scatter,              kMpiCollective, 8, 5, 7, 0, 0, 0, 2)  \
  LARGE(Allgather,            kMpiCollective, 7, 5, 0, 0, 0, 0, 2)  \
  LARGE(Alltoall,             kMpiCollective, 7, 5, 0, 0, 0, 0, 2)  \
  PLAIN(Gatherv,              kMpiCollective, 9, 0, 8)              \
  PLAIN(Scatterv,             kMpiCollective, 9, 0, 8)              \
  PLAIN(Allgatherv,           kMpiCollective, 8)                    \
  PLAIN(Alltoallv,            kMpiCollective, 9)                    \
  PLAIN(Comm_dup,        kMpiMakeCommunicator, 1, 0, 0, 0, 2)       \
  PLAIN(Comm_create,     kMpiMakeCommunicator, 1, 0, 0, 0, 3)       \
  PLAIN(Comm_split,      kMpiMakeCommunicator, 1, 0, 0, 0, 4)       \
  PLAIN(Comm_split_type, kMpiMakeCommunicator, 1, 0, 0, 0, 5)       \
  PLAIN(Cart_create,     kMpiMakeCommunicator, 1, 0, 0, 0, 6)       \
  PLAIN(Cart_sub,        kMpiMakeCommunicator, 1, 0, 0, 0, 3)       \
  PLAIN(Comm_free,       kMpiFreeCommunicator, 0, 0, 0, 0, 1)       \
  PLAIN(Comm_disconnect, kMpiFreeCommunicator, 0, 0, 0, 0, 1)       \
  PLAIN(Finalize,        kMpiFinalize)
/* clang-format on */

#define RANKWATCH_MPI_NUMBER(name, ...) kMpi_##name,
enum MpiFunction { RANKWATCH_MPI_FUNCTIONS(RANKWATCH_MPI_NUMBER, RANKWATCH_MPI_NUMBER) kMpiFunctions };

#define RANKWATCH_MPI_FORM(name, ...) {"MPI_" #name, __VA_ARGS__},
static const struct MpiForm kMpiForms[] = {RANKWATCH_MPI_FUNCTIONS(RANKWATCH_MPI_FORM, RANKWATCH_MPI_FORM)};
