// The CUDA kernels of edit_logits, and how they read and write a logit.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>

#include "base/cuda/map_entry.cuh"
#include "engines/copy/cuda/words.cuh"
#include "ops/edit_logits/request.h"

namespace gatherops::editing {

// These two edit the tokens that the rows list.
void edit_by_pairs(const EditLogits&, Stream);
void edit_by_table(const EditLogits&, Stream);

void apply_mask(const EditLogits&, Stream);

// Does all of that in one pass, if that suits the problem. Returns whether it did.
bool edit_while_masking(const EditLogits&, Stream);

template <class T>
__device__ __noinline__ T of_mapped_row(const EditLogits& p, int64_t row) {
  return T(p, row,
           [&](int32_t map, int64_t row) { return map < 0 ? row : map_shared_entry(p.maps[map], row); });
}

// The Request or the Mask of a row. Fetching instructions is much of these kernels' time, so maps stay out of
// line.
template <class T>
__device__ __forceinline__ T of_row(const EditLogits& p, int64_t row) {
  return p.num_maps > 0 ? of_mapped_row<T>(p, row) : T(p, row, [](int32_t, int64_t row) { return row; });
}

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

template <class Word>
constexpr int kPerVector = kVectorBytes / sizeof(Word);

// The logits of a vector whose bits are set in `kept`, and `banned` for the others.
template <class Word>
__device__ __forceinline__ Vector masked(Vector vector, uint32_t kept, Word banned) {
  auto words = __builtin_bit_cast(std::array<uint32_t, 4>, vector);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (sizeof(Word) == 2) {
      // The product moves four bits to the tops of four bytes, and prmt fills a half of a word with each.
      uint32_t halves = (kept >> i / 2 * 4 & 15) * 0x10204080;
      asm("prmt.b32 %0, %0, 0, %1;" : "+r"(halves) : "r"(i % 2 ? 0xbbaa : 0x9988));
      words[i] = (words[i] & halves) | (banned * 0x10001u & ~halves);
    } else {
      constexpr int kParts = sizeof(Word) / 4;
      words[i] = kept >> i / kParts & 1 ? words[i] : uint32_t(banned >> i % kParts * 32);
    }
  }
  return __builtin_bit_cast(Vector, words);
}

}  // namespace gatherops::editing
