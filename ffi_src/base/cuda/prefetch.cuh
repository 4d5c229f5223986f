// Asks for memory ahead of its use, without a register to wait in.
#pragma once

namespace gatherops {

__device__ __forceinline__ void prefetch_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// The threads of a block prefetch an array together.
template <class Word>
__device__ __forceinline__ void prefetch_l2(const Word* words, int count) {
  constexpr int kStep = 64 / sizeof(Word);  // memory delivers sectors in pairs
#pragma unroll 1
  for (int i = threadIdx.x * kStep; i < count; i += blockDim.x * kStep) prefetch_l2(words + i);
}

}  // namespace gatherops
