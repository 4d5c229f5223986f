// Zeros for the targets that nothing is added to.
#pragma once

#include "engines/copy/cuda/words.cuh"

namespace gatherops::sum {

// The whole block calls it, for an even address and size.
__device__ inline void store_zeros(std::byte* to, int bytes) {
  const int head = min(bytes, int(-address_of(to) % kVectorBytes));
  const int tail = bytes - (bytes - head) % kVectorBytes;
#pragma unroll 2
  for (int at = head + threadIdx.x * kVectorBytes; at < tail; at += blockDim.x * kVectorBytes) {
    *reinterpret_cast<Vector*>(to + at) = {};
  }
  const int loose = 2 * threadIdx.x + (2 * threadIdx.x < head ? 0 : tail - head);
  if (loose < bytes) *reinterpret_cast<uint16_t*>(to + loose) = 0;
}

}  // namespace gatherops::sum
