// The self-test's kernels. They are compiled to PTX, which the node's driver compiles for its GPUs.

namespace {

__device__ unsigned long long first_index() { return 1ULL * blockIdx.x * blockDim.x + threadIdx.x; }
__device__ unsigned long long stride() { return 1ULL * gridDim.x * blockDim.x; }

// The pattern depends on the address, so that a write which lands elsewhere shows too.
__device__ unsigned pattern(unsigned long long index, unsigned flip) {
  return static_cast<unsigned>((index * 0x9E3779B97F4A7C15ULL) >> 32U) ^ flip;
}

}  // namespace

extern "C" __global__ void write_pattern(unsigned* words, unsigned long long count, unsigned flip) {
  for (auto index = first_index(); index < count; index += stride()) words[index] = pattern(index, flip);
}

extern "C" __global__ void check_pattern(const unsigned* words, unsigned long long count, unsigned flip,
                                         unsigned long long* wrong) {
  for (auto index = first_index(); index < count; index += stride()) {
    if (words[index] != pattern(index, flip)) atomicAdd(wrong, 1ULL);
  }
}

// Each thread computes 4 by 4 elements of c = a b. The size is a multiple of 4.
extern "C" __global__ void multiply(const float* a, const float* b, float* c, unsigned size) {
  const unsigned tiles = size / 4;
  for (auto tile = first_index(); tile < 1ULL * tiles * tiles; tile += stride()) {
    const auto row = tile / tiles * 4;
    const auto column = tile % tiles * 4;
    float sums[4][4] = {};
    for (unsigned long long k = 0; k < size; ++k) {
      for (int i = 0; i < 4; ++i) {
        for (int j = 0; j < 4; ++j) sums[i][j] += a[(row + i) * size + k] * b[k * size + column + j];
      }
    }
    for (int i = 0; i < 4; ++i) {
      for (int j = 0; j < 4; ++j) c[(row + i) * size + column + j] = sums[i][j];
    }
  }
}
