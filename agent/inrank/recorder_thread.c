/* Sends PyTorch's flight recorder to the agent on request, from a thread of its own.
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
#include "common/arch.h"

#pragma weak on_exit /* musl has none */

/* libstdc++'s std::string. In its older layout only the first member is set. */
struct String {
  char* text;
  size_t size;
  char short_text[16];
};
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

/* Calls a function that returns a string and has up to four arguments. One with fewer ignores the rest. */
struct String guarded_call(unsigned long first, unsigned long second, unsigned long third, unsigned long fourth,
                           void* function);
__asm__(
    ".pushsection .text\n"
    ".globl guarded_call\n"
    ".hidden guarded_call\n"
    "guarded_call:\n"
    "  .cfi_startproc\n"
    "  .cfi_personality 0x1b, catch_all\n" RANKWATCH_CALL_FIFTH_ARGUMENT
    "  .cfi_endproc\n"
    ".popsection\n");

struct Recorder {
  const char* library;
  const char* as_json;   /* (with calls, only unfinished ones[, backend]) */
  const char* as_pickle; /* (with calls, with stacks, only unfinished ones[, backend]) */
  const char* backend;
  int is_of_gpus;
};

#define OF_BACKEND "RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
#define JSON_OF_BACKEND "_ZN4c10d18dump_fr_trace_jsonEbb" OF_BACKEND
#define PICKLE_OF_BACKEND "_ZN4c10d13dump_fr_traceEbbb" OF_BACKEND

/* These functions are private to PyTorch, and each version has only some of them. PyTorch 2.4 has no JSON, wheels up to
 * 2.6 have libstdc++'s older strings, and 2.15 keeps one recorder for each backend. */
static const struct Recorder kRecorders[] = {
    {"libtorch_cpu.so", "_ZN4c10d18dump_fr_trace_jsonB5cxx11Ebb", "_ZN4c10d13dump_fr_traceB5cxx11Ebbb", "", 0},
    {"libtorch_cpu.so", JSON_OF_BACKEND, PICKLE_OF_BACKEND, "gloo", 0},
    {"libtorch_cpu.so", JSON_OF_BACKEND, PICKLE_OF_BACKEND, "nccl2", 1},
    {"libtorch_cpu.so", JSON_OF_BACKEND, PICKLE_OF_BACKEND, "nccl-lazy", 1},
    {"libtorch_cuda.so", "_ZN4c10d20dump_nccl_trace_jsonB5cxx11Ebb", "_ZN4c10d15dump_nccl_traceB5cxx11Ebbb", "", 1},
    {"libtorch_cuda.so", "_ZN4c10d20dump_nccl_trace_jsonEbb", "_ZN4c10d15dump_nccl_traceEbbb", "", 1},
    {"libtorch_hip.so", "_ZN4c10d20dump_nccl_trace_jsonB5cxx11Ebb", "_ZN4c10d15dump_nccl_traceB5cxx11Ebbb", "", 1},
    {"libtorch_hip.so", "_ZN4c10d20dump_nccl_trace_jsonEbb", "_ZN4c10d15dump_nccl_traceEbbb", "", 1},
};

static int call_python(const char* name) {
  int (*function)(void);
  *(void**)&function = dlsym(RTLD_DEFAULT, name);
  return function != NULL && function() != 0;
}

/* Python ends a thread that asks for the GIL while it shuts down, and that would abort the process. */
static int may_take_gil(void) {
  return !exiting && call_python("Py_IsInitialized") && !call_python("Py_IsFinalizing") &&
         !call_python("_Py_IsFinalizing");
}

/* Without this, CUDA would make a context on GPU 0 for this thread's queries, and they would spoil a graph that another
 * thread is capturing. */
static void adopt_context(void) {
  enum { kRelaxedCapture = 2, kMostDevices = 64 };
  static int has_context;
  void* driver = has_context ? NULL : dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == NULL) return;
  int (*exchange_mode)(int*);
  int (*state_of)(int, unsigned*, int*);
  int (*retain)(void**, int);
  int (*make_current)(void*);
  *(void**)&exchange_mode = dlsym(driver, "cuThreadExchangeStreamCaptureMode");
  *(void**)&state_of = dlsym(driver, "cuDevicePrimaryCtxGetState");
  *(void**)&retain = dlsym(driver, "cuDevicePrimaryCtxRetain");
  *(void**)&make_current = dlsym(driver, "cuCtxSetCurrent");
  if (exchange_mode == NULL || state_of == NULL || retain == NULL || make_current == NULL) return;
  int mode = kRelaxedCapture;
  exchange_mode(&mode);
  for (int device = 0; device < kMostDevices && !has_context; ++device) {
    unsigned flags = 0;
    int is_active = 0;
    void* context = NULL;
    if (state_of(device, &flags, &is_active) != 0) return;
    has_context = is_active && retain(&context, device) == 0 && make_current(context) == 0;
  }
}

static void send_dump(int connection, int index, enum DumpKind kind) {
  const struct Recorder* recorder = &kRecorders[index];
  void* library = dlopen(recorder->library, RTLD_LAZY | RTLD_NOLOAD);
  /* The entries of NCCL point to CUDA events, which may be gone once the process exits. */
  if (library == NULL || (recorder->is_of_gpus && exiting)) return;
  void* as_json = kind != kDumpSites ? dlsym(library, recorder->as_json) : NULL;
  void* function = as_json != NULL ? as_json : dlsym(library, recorder->as_pickle);
  if (function == NULL || (kind == kDumpSites && !may_take_gil())) return;
  if (recorder->is_of_gpus && kind != kDumpStatus) adopt_context();
  struct String backend = {backend.short_text, strlen(recorder->backend)};
  for (size_t at = 0; at < backend.size; ++at) backend.short_text[at] = recorder->backend[at];
  if (setjmp(after_exception) != 0) return;
  const struct String dump =
      as_json != NULL ? guarded_call(kind != kDumpStatus, 0, (unsigned long)&backend, 0, function)
                      : guarded_call(kind != kDumpStatus, kind == kDumpSites, 0, (unsigned long)&backend, function);
  /* An older string keeps its length, its capacity and a count of references in front of its text. */
  const int is_older = strstr(recorder->as_json, "cxx11") == NULL;
  size_t* older_head = (size_t*)dump.text - 3;
  const struct DumpHead head = {kind, index, recorder->is_of_gpus, is_older ? *older_head : dump.size};
  send_to_agent(connection, (const char*)&head, sizeof head);
  send_to_agent(connection, dump.text, head.size);
  void (*release)(void*) = NULL;
  *(void**)&release = dlsym(RTLD_DEFAULT, "_ZdlPv");
  if (release == NULL) *(void**)&release = dlsym(library, "_ZdlPv");
  if (release != NULL && head.size >= sizeof dump.short_text) release(is_older ? (void*)older_head : dump.text);
}

static void* serve_requests(void* unused) {
  prctl(PR_SET_NAME, RANKWATCH_RECORDER_THREAD);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, RANKWATCH_RECORDER_SIGNAL);
  for (;;) {
    siginfo_t request;
    if (sigwaitinfo(&signals, &request) < 0) continue;
    const int connection = notify_agent((struct Notice){.kind = kNoticeRecorder});
    if (connection < 0) continue;
    /* A later kind may block, and the agent then still has the earlier ones. */
    for (int kind = kDumpStatus; kind <= kDumpSites && kind <= request.si_value.sival_int; ++kind) {
      for (int index = 0; index < (int)(sizeof kRecorders / sizeof *kRecorders); ++index)
        send_dump(connection, index, kind);
    }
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
