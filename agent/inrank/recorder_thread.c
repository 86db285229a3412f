/* Sends PyTorch's flight recorder to the agent on request, from a thread that needs no GIL.
 *
 * The thread starts only when a process that has loaded PyTorch starts one of its own, since a second thread changes
 * what fork and unshare do. It holds no descriptor while it waits. */
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>
#include <unwind.h>

#include "agent/inrank/agent_link.h"
#include "agent/inrank/libraries.h"

#pragma weak on_exit /* musl has none */

/* libstdc++'s std::string. In its older layout only the first member is set. */
struct String {
  char* text;
  size_t size;
  char short_text[16];
};
typedef struct String (*Dump)(_Bool with_collectives, _Bool only_active);
typedef int (*CreateThread)(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*);

static CreateThread create_thread;
static int started_in; /* the process that has the thread */
static volatile int exiting;
static jmp_buf after_exception;

/* A C++ exception that no frame catches would abort the job. This is the personality routine of guarded_call's frame:
 * it claims every exception, and leaves once the frames below have been cleaned up. */
__attribute__((used)) _Unwind_Reason_Code catch_all(int version, _Unwind_Action actions) {
  (void)version;
  if ((actions & _UA_HANDLER_FRAME) != 0) longjmp(after_exception, 1);
  return (actions & _UA_SEARCH_PHASE) != 0 ? _URC_HANDLER_FOUND : _URC_CONTINUE_UNWIND;
}

struct String guarded_call(_Bool with_collectives, _Bool only_active, Dump dump);
__asm__(
    ".pushsection .text\n"
    ".globl guarded_call\n"
    ".hidden guarded_call\n"
    "guarded_call:\n"
    "  .cfi_startproc\n"
    "  .cfi_personality 0x1b, catch_all\n"
    "  sub $8, %rsp\n"
    "  .cfi_def_cfa_offset 16\n"
    "  call *%rcx\n"
    "  add $8, %rsp\n"
    "  .cfi_def_cfa_offset 8\n"
    "  ret\n"
    "  .cfi_endproc\n"
    ".popsection\n");

/* These functions are private to PyTorch, and may be absent. */
static void send_dump(int connection, const char* library_name, const char* symbol) {
  void* library = dlopen(library_name, RTLD_LAZY | RTLD_NOLOAD);
  if (library == NULL) return;
  Dump dump = NULL;
  void (*release)(void*) = NULL;
  *(void**)&dump = dlsym(library, symbol);
  *(void**)&release = dlsym(RTLD_DEFAULT, "_ZdlPv");
  if (release == NULL) *(void**)&release = dlsym(library, "_ZdlPv");
  if (dump == NULL || setjmp(after_exception) != 0) return;
  const struct String json = guarded_call(1, 0, dump);
  send_to_agent(connection, json.text, strlen(json.text) + 1);
  if (release != NULL && strstr(symbol, "cxx11") != NULL && json.size >= sizeof json.short_text) release(json.text);
}

static void* serve_requests(void* unused) {
  prctl(PR_SET_NAME, RANKWATCH_RECORDER_THREAD);
  sigset_t request;
  sigemptyset(&request);
  sigaddset(&request, RANKWATCH_RECORDER_SIGNAL);
  for (;;) {
    if (sigwaitinfo(&request, NULL) < 0) continue;
    const int connection = notify_agent((struct Notice){.kind = kNoticeRecorder});
    if (connection < 0) continue;
    send_dump(connection, "libtorch_cpu.so", "_ZN4c10d18dump_fr_trace_jsonB5cxx11Ebb");
    /* NCCL's entries point to CUDA events, which may be gone by then. */
    if (!exiting) send_dump(connection, "libtorch_cuda.so", "_ZN4c10d20dump_nccl_trace_jsonB5cxx11Ebb");
    if (!exiting) send_dump(connection, "libtorch_cuda.so", "_ZN4c10d20dump_nccl_trace_jsonEbb");
    close(connection);
  }
  return unused;
}

/* Registered after PyTorch was loaded, so it runs before PyTorch's static objects are destroyed. */
static void on_process_exit(int status, void* unused) {
  (void)unused;
  exiting = 1;
  if ((status & 0xFF) != 0 && getpid() == started_in) await_snapshot((struct Notice){0});
}

static int is_torch(struct dl_phdr_info* library, size_t size, void* unused) {
  (void)size;
  (void)unused;
  return library->dlpi_name != NULL && strstr(library->dlpi_name, "libtorch_cpu") != NULL;
}

static void start_recorder_thread(void) {
  sigset_t all;
  sigset_t old;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &old);
  pthread_t thread = 0;
  if (create_thread(&thread, NULL, serve_requests, NULL) == 0 && on_exit != NULL) on_exit(on_process_exit, NULL);
  pthread_sigmask(SIG_SETMASK, &old, NULL);
}

__attribute__((constructor)) static void find_create_thread(void) {
  *(void**)&create_thread = dlsym(RTLD_NEXT, "pthread_create");
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved ones */
EXPORTED int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*start)(void*),
                            void* argument) {
  if (create_thread == NULL) find_create_thread();
  note_new_thread();
  if (started_in == 0 && has_agent() && search_libraries(is_torch, NULL) != 0 &&
      __sync_bool_compare_and_swap(&started_in, 0, getpid()))
    start_recorder_thread();
  return create_thread(thread, attributes, start, argument);
}
