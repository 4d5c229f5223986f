// Plain operations, in forms from which the compiler makes fewer instructions.
#pragma once

#include "base/keys.h"

namespace gatherops {

// Makes the compiler keep a pointer into global memory, rather than compute it again for every access.
template <class T>
__device__ T* opaque(T* pointer) {
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// Encodes the elements that lie kStride apart, and tests the dtype once for all of them: in each of the two
// equal branches, the compiler drops the test inside `encode`.
template <int kCount, int kStride, class Key>
__device__ __forceinline__ void encode_all(KeyCodec<Key> codec, const Key* elements, Key* keys) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) keys[i] = elements[i * kStride];
  if (codec.is_float()) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) keys[i] = codec.encode(keys[i]);
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) keys[i] = codec.encode(keys[i]);
  }
}

// `if (a < b) sum += kAmount`, as a comparison and a predicated addition.
template <int kAmount = 1>
__device__ __forceinline__ void add_if_less(uint32_t& sum, uint32_t a, uint32_t b) {
  asm("{ .reg .pred p; setp.lt.u32 p, %1, %2; @p add.u32 %0, %0, %3; }"
      : "+r"(sum)
      : "r"(a), "r"(b), "n"(kAmount));
}

template <int kAmount = 1>
__device__ __forceinline__ void add_if_less(uint32_t& sum, uint64_t a, uint64_t b) {
  asm("{ .reg .pred p; setp.lt.u64 p, %1, %2; @p add.u32 %0, %0, %3; }"
      : "+r"(sum)
      : "l"(a), "l"(b), "n"(kAmount));
}

}  // namespace gatherops
