// How a warp loads a run of logits that begins at any position, with every aligned vector loaded once.
//
// Where the run is not aligned, each lane takes the end of its vectors from the next lane. That needs half
// the registers of `LogitRow::load`, and only the two vectors that straddle the row's ends are loaded by
// element.
#pragma once

#include "engines/logits/cuda/row.cuh"

namespace gatherops {

// Fills a lane's vectors[i] from position `begin + (32 * i + lane) * kSize` on. All lanes call it. `begin`
// may lie less than a vector before the row.
template <FloatType kType, int kCount>
__device__ __forceinline__ void load_in_warp(const LogitRow<kType>& row, uint32_t begin,
                                             LogitVector<kType> (&vectors)[kCount]) {
  using Vector = LogitVector<kType>;
  constexpr uint32_t kSize = Vector::kSize, kStride = kWarp * kSize;
  const uint32_t lane = threadIdx.x % kWarp, offset = (begin + row.skew()) % kSize, start = begin - offset;
  const uint32_t first = start + lane * kSize, whole_end = max(row.n, kSize - 1) - (kSize - 1);

  Vector aligned[kCount + 1];
#pragma unroll
  for (int i = 0; i <= kCount; ++i) {
    aligned[i] = Vector::masked();
    const bool is_needed = i < kCount || (lane == 0 && offset != 0);
    if (is_needed && first + i * kStride < whole_end) aligned[i] = row.load_aligned(first + i * kStride);
  }

  // The vectors that straddle the row's ends. A run that begins before the row may leave the first to lane 1.
  const uint32_t front = -row.skew(), last = row.n - (row.n + row.skew()) % kSize;
  if (front != 0 && front - start <= kSize || last != row.n && last - start <= kCount * kStride) {
    const Vector head = row.load_padded(front), tail = row.load_padded(last);
    if (first == front) aligned[0] = head;
#pragma unroll
    for (int i = 0; i <= kCount; ++i) {
      if (first + i * kStride == last) aligned[i] = tail;
    }
  }

  if (offset != 0) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      Vector next;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        next.words[j] =
            __shfl_sync(kAllLanes, lane == 0 ? aligned[i + 1].words[j] : aligned[i].words[j], lane + 1);
      }
      aligned[i] = row.shifted(aligned[i], next, offset * sizeof(LogitBits<kType>));
    }
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) vectors[i] = aligned[i];
}

}  // namespace gatherops
