/* Logs the calls of torch.distributed, whatever their backend. Each makes one c10d::Work. */
#include "agent/inrank/agent_link.h"
#include "agent/inrank/call_log.h"
#include "agent/inrank/next_function.h"

/* c10d::Work(int rank, OpType, const char* title, const std::optional<std::vector<at::Tensor>>& inputs) */
#define WORK_CONSTRUCTOR "_ZN4c10d4WorkC2EiNS_6OpTypeEPKcRKSt8optionalISt6vectorIN2at6TensorESaIS7_EEE"

struct Inputs {
  const long* const* begin; /* a tensor is a pointer to its TensorImpl */
  const long* const* end;
  const void* capacity;
  char has_value;
};

/* A TensorImpl has its number of dimensions, up to five sizes, and 12 words after the first its number of elements.
 * Where these begin depends on PyTorch's version, so the place is the one at which they agree. */
static unsigned long elements_of(const long* tensor) {
  enum { kFirstPlace = 7, kLastPlace = 9, kMostInline = 5, kToElements = 12 };
  for (int place = kFirstPlace; place <= kLastPlace; ++place) {
    const unsigned long dimensions = (unsigned long)tensor[place];
    if (dimensions > kMostInline) continue;
    unsigned long product = 1;
    for (unsigned long index = 1; index <= dimensions; ++index) product *= (unsigned long)tensor[place + index];
    if (product == (unsigned long)tensor[place + kToElements]) return product;
  }
  return 0;
}

EXPORTED void construct_work(void* work, int rank, unsigned char type, const char* title,
                             const struct Inputs* inputs) __asm__(WORK_CONSTRUCTOR);
void construct_work(void* work, int rank, unsigned char type, const char* title, const struct Inputs* inputs) {
  static void (*next)(void*, int, unsigned char, const char*, const struct Inputs*);
  if (next == NULL) *(void**)&next = next_function(WORK_CONSTRUCTOR, __builtin_return_address(0), "libtorch_cpu.so");
  log_call(kTorchCalls, type, inputs->has_value && inputs->begin != inputs->end ? elements_of(*inputs->begin) : 0);
  next(work, rank, type, title, inputs);
}
