// A CUDA runtime without a GPU, for a program and for the real libnccl in its process.
//
// libnccl has the runtime linked in, and keeps its symbols. As this library loads, it overwrites the start of each such
// function, in memory, with a jump to the one of that name here, or to one that does nothing. No kernel runs, so
// waiting is played: a stream is done once every rank has launched the same collectives.
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstdio>
#include <cstring>
#include <map>

#include "tests/stand_ins/script.h"

extern "C" int cuCtxSetCurrent(long context);
extern "C" int cuCtxGetDevice(int* device);
extern "C" int cuDeviceGet(int* device, int index);
extern "C" int cuDeviceGetUuid(void* uuid, int device);

namespace {

constexpr int kOutOfMemory = 2;
constexpr int kVersion = 13000;

bool is_cuda_11 = true;
long launched = 0;
long digest = 0;

int succeed() { return 0; }

template <typename Value>
int answer(Value* place, Value value) {
  if (place != nullptr) *place = value;
  return 0;
}

int allocate(void** memory, std::size_t bytes) {
  *memory = mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return bytes >> 40U != 0 ? kOutOfMemory : 0;
}

int make_handle(void** handle) { return answer<void*>(handle, new char); }
int not_capturing(void* /*stream*/, int* status) { return answer(status, 0); }

int copy(void* to, const void* from, std::size_t bytes) {
  std::memmove(to, from, bytes);
  return 0;
}

// An A100's: threads in a warp, shared memory, processors, and compute capability.
int attribute(int* value, int which) {
  static const std::map<int, int> values{{10, 32}, {8, 48 << 10}, {97, 163 << 10}, {16, 108}, {75, 8}};
  return answer(value, values.contains(which) ? values.at(which) : 0);
}

int properties(char* memory, int device) {
  constexpr std::size_t kSmallestSize = 700;
  constexpr std::size_t kUuid = 256;
  std::memset(memory, 0, kSmallestSize);
  return cuDeviceGetUuid(memory + kUuid, device);
}

int address_range(void** start, std::size_t* size, void* pointer) {
  return answer(start, pointer) + answer<std::size_t>(size, 2 << 20);
}

template <typename Function>
void* address_of(Function function) {
  return reinterpret_cast<void*>(+function);
}

int driver_entry(const char* name, void** function, int* status) {
  static const std::map<std::string, void*> entries{
      {"cuDeviceGet", address_of(cuDeviceGet)},
      {"cuDeviceGetAttribute", address_of(attribute)},
      {"cuDeviceGetUuid", address_of(cuDeviceGetUuid)},
      {"cuMemGetAddressRange", address_of(address_range)},
      {"cuGetErrorString", address_of([](int, const char** text) { return answer(text, "no GPU"); })}};
  *function = entries.contains(name) ? entries.at(name) : address_of(succeed);
  return answer(status, 0);
}

void* replacement_of(const std::string& name) {
  struct PointerFacts {
    int type;
    int device;
    void* pointer;
  };
  static const std::map<std::string, void*> replacements{
      {"cudaGetDevice", address_of(cuCtxGetDevice)},
      {"cudaSetDevice", address_of([](int device) { return cuCtxSetCurrent(device + 1); })},
      {"cudaGetDeviceCount", address_of([](int* count) { return answer(count, kGpus); })},
      {"cudaDriverGetVersion", address_of([](int* version) { return answer(version, kVersion); })},
      {"cudaRuntimeGetVersion", address_of([](int* version) { return answer(version, kVersion); })},
      {"cudaGetDriverEntryPoint", address_of([](const char* entry, void** to, long, int* status) {
         return driver_entry(entry, to, is_cuda_11 ? nullptr : status);
       })},
      {"cudaGetDriverEntryPointByVersion", address_of([](const char* entry, void** to, int, long, int* status) {
         return driver_entry(entry, to, status);
       })},
      {"cudaDeviceGetAttribute", address_of(attribute)},
      {"cudaGetDeviceProperties", address_of(properties)},
      {"cudaDeviceGetPCIBusId", address_of([](char* id, int size, int device) {
         return std::snprintf(id, size, "0000:%02x:00.0", kFirstBus + device) < 0 ? 1 : 0;
       })},
      {"cudaDeviceGetByPCIBusId", address_of([](int* device, const char* id) {
         return answer(device, std::stoi(id + 5, nullptr, 16) - kFirstBus);
       })},
      {"cudaDeviceCanAccessPeer", address_of([](int* can) { return answer(can, 0); })},
      {"cudaMalloc", address_of(allocate)},
      {"cudaMallocHost", address_of(allocate)},
      {"cudaHostAlloc", address_of(allocate)},
      {"cudaHostGetDevicePointer", address_of(answer<void*>)},
      {"cudaGetFuncBySymbol", address_of(answer<void*>)},
      {"cudaMemcpy", address_of(copy)},
      {"cudaMemcpyAsync", address_of(copy)},
      {"cudaStreamCreateWithFlags", address_of(make_handle)},
      {"cudaEventCreate", address_of(make_handle)},
      {"cudaEventCreateWithFlags", address_of(make_handle)},
      {"cudaMemPoolCreate", address_of(make_handle)},
      {"cudaStreamGetCaptureInfo", address_of(not_capturing)},
      {"cudaStreamIsCapturing", address_of(not_capturing)},
      {"cudaFuncGetAttributes", address_of([](std::array<long, 7>* facts) { return answer(facts, {}); })},
      {"cudaLaunchHostFunc",
       address_of([](void*, void (*function)(void*), void* argument) { return function(argument), 0; })},
      {"cudaGetErrorString", address_of([] { return "no GPU"; })},
      {"cudaPointerGetAttributes", address_of([](PointerFacts* facts, void* pointer) {
         return *facts = {2, 0, pointer}, cuCtxGetDevice(&facts->device);
       })}};
  const auto found = replacements.find(name.substr(0, name.find("_v")));
  return found != replacements.end() ? found->second : address_of(succeed);
}

void redirect(char* function, void* target) {
  std::array<unsigned char, 12> jump{0x48, 0xB8, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xE0};  // mov rax, target; jmp rax
  std::memcpy(&jump[2], &target, sizeof target);
  auto* page = function - reinterpret_cast<std::uintptr_t>(function) % 4096;
  mprotect(page, 8192, PROT_READ | PROT_WRITE | PROT_EXEC);
  std::memcpy(function, jump.data(), jump.size());
}

void redirect_nccl() {
  link_map* library = nullptr;
  dlinfo(dlopen("libnccl.so.2", RTLD_NOW), RTLD_DI_LINKMAP, &library);
  const int file = open(library->l_name, O_RDONLY);
  const auto size = lseek(file, 0, SEEK_END);
  auto* bytes = static_cast<char*>(mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0));
  const auto* header = reinterpret_cast<Elf64_Ehdr*>(bytes);
  const auto* sections = reinterpret_cast<Elf64_Shdr*>(bytes + header->e_shoff);
  for (const auto* table = sections; table < sections + header->e_shnum; ++table) {
    const auto* symbols = reinterpret_cast<Elf64_Sym*>(bytes + table->sh_offset);
    for (std::size_t index = 0; table->sh_type == SHT_SYMTAB && index < table->sh_size / sizeof *symbols; ++index) {
      const auto& symbol = symbols[index];
      const std::string name = bytes + sections[table->sh_link].sh_offset + symbol.st_name;
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_size < 12 || !name.starts_with("cuda") ||
          std::isupper(name[4]) == 0)
        continue;
      is_cuda_11 &= name != "cudaGraphAddNode" && name != "cudaInitDevice";
      redirect(reinterpret_cast<char*>(library->l_addr + symbol.st_value), replacement_of(name));
    }
  }
  munmap(bytes, size);
  close(file);
}

// A rank's progress is a file's size and time, which its peers read without a byte of I/O or shared memory.
std::string progress_file(int rank) { return stand_in_folder() + "/progress-" + std::to_string(rank); }

void note_launch(long call) {
  digest = (digest * 31 + call) % 1000000007;
  const auto path = progress_file(std::atoi(std::getenv("RANK")));
  const int file = open((path + ".new").c_str(), O_CREAT | O_WRONLY, 0644);
  const std::array<timespec, 2> times{timespec{digest}, timespec{digest}};
  if (ftruncate(file, ++launched) == 0 && futimens(file, times.data()) == 0)
    rename((path + ".new").c_str(), path.c_str());
  close(file);
}

bool has_caught_up(int rank) {
  struct stat status {};
  return stat(progress_file(rank).c_str(), &status) == 0 &&
         (status.st_size > launched || (status.st_size == launched && status.st_mtime == digest));
}

template <typename... Arguments>
int pass_on(const char* name, std::size_t count, Arguments... arguments) {
  const int result = reinterpret_cast<int (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
  note_launch(static_cast<long>(count) + name[7]);
  return result;
}

}  // namespace

extern "C" {

// The first call of the example. A process that uses CUDA has the driver's device mapped.
int cudaSetDevice(int device) {
  redirect_nccl();
  mkdir((stand_in_folder() + "/dev").c_str(), 0755);
  const int file = open((stand_in_folder() + "/dev/nvidia0").c_str(), O_CREAT | O_RDONLY, 0644);
  return mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, file, 0) == MAP_FAILED ? 1 : cuCtxSetCurrent(device + 1);
}

int cudaStreamSynchronize() {
  for (int rank = 0; rank < std::atoi(std::getenv("WORLD_SIZE")); ++rank) {
    while (!has_caught_up(rank)) sched_yield();
  }
  while (launched > 3 && access((stand_in_folder() + "/kernels-hang").c_str(), F_OK) == 0) sched_yield();
  usleep(20000);
  return 0;
}

int ncclAllReduce(void* from, void* to, std::size_t count, int type, int operation, void* world, void* stream) {
  return pass_on("ncclAllReduce", count, from, to, count, type, operation, world, stream);
}

int ncclAllGather(void* from, void* to, std::size_t count, int type, void* world, void* stream) {
  return pass_on("ncclAllGather", count, from, to, count, type, world, stream);
}

// It would wait for the transfers of kernels that never ran.
int ncclCommDestroy(void* world) { return reinterpret_cast<int (*)(void*)>(dlsym(RTLD_NEXT, "ncclCommAbort"))(world); }

int cudaGraphLaunch() { return note_launch(1), 0; }
int cudaMalloc(void** memory, std::size_t bytes) { return allocate(memory, bytes); }
int cudaStreamCreateWithFlags(void** stream) { return make_handle(stream); }
const char* cudaGetErrorString() { return "out of memory"; }

#define DOES_NOTHING(name) \
  int name() { return 0; }
DOES_NOTHING(cudaStreamBeginCapture)
DOES_NOTHING(cudaStreamEndCapture)
DOES_NOTHING(cudaGraphInstantiateWithFlags)
DOES_NOTHING(cudaGraphDestroy)
DOES_NOTHING(cudaGraphExecDestroy)
DOES_NOTHING(cudaLaunchKernel)
DOES_NOTHING(__cudaLaunchKernel)
DOES_NOTHING(__cudaGetKernel)
DOES_NOTHING(__cudaInitModule)
DOES_NOTHING(__cudaPushCallConfiguration)
DOES_NOTHING(__cudaPopCallConfiguration)
DOES_NOTHING(__cudaRegisterFatBinary)
DOES_NOTHING(__cudaRegisterFatBinaryEnd)
DOES_NOTHING(__cudaRegisterFunction)
DOES_NOTHING(__cudaUnregisterFatBinary)
}
