// The CUDA kernels of edit_logits, and how they read and write a logit.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "base/cuda/launch.cuh"
#include "base/cuda/map_entry.cuh"
#include "ops/edit_logits/request.h"

namespace gatherops::editing {

// These two edit the tokens that the rows list, except those that the mask bans.
void edit_by_pairs(const EditLogits&, Stream);
void edit_by_table(const EditLogits&, Stream);

void apply_mask(const EditLogits&, Stream);

struct EntryOf {
  __device__ int64_t operator()(const BatchMap& map, int64_t row) const { return map_entry(map, row); }
};

// Kernels are compiled for each width of a logit. Calls `f` with a zero of that width.
template <class F>
void with_logit_word(FloatType type, F f) {
  bytes_of(type) == 2 ? f(uint16_t{}) : with_wide_word(bytes_of(type), f);
}

template <class Word>
__device__ __forceinline__ float to_float(Word bits, FloatType type) {
  if constexpr (sizeof(Word) == 8) {
    return __longlong_as_double(bits);
  } else if constexpr (sizeof(Word) == 4) {
    return __uint_as_float(bits);
  } else {
    return type == FloatType::kF16 ? __half2float(__ushort_as_half(bits))
                                   : __uint_as_float(uint32_t{bits} << 16);
  }
}

template <class Word>
__device__ __forceinline__ Word from_float(float logit, FloatType type) {
  if constexpr (sizeof(Word) == 8) {
    return __double_as_longlong(logit);
  } else if constexpr (sizeof(Word) == 4) {
    return __float_as_uint(logit);
  } else {
    return type == FloatType::kF16 ? __half_as_ushort(__float2half_rn(logit))
                                   : __bfloat16_as_ushort(__float2bfloat16_rn(logit));
  }
}

}  // namespace gatherops::editing
