// From counts to offsets on a GPU. Segment i of a row covers [offset i, offset i + 1), so a row has
// segments + 1 offsets, which start at zero and stop growing at counts.total.
#pragma once

#include "common/launch.cuh"
#include "repeat/counts.h"

namespace gatherops {

// The offsets of every row, in global memory.
struct Offsets {
  void* data;      // [rows, stride] of uint64_t if `wide`, else of uint32_t
  int64_t stride;  // segments + 1
  bool wide;

  __device__ int64_t operator()(int64_t row, int64_t i) const {
    const int64_t at = row * stride + i;
    return wide ? static_cast<const uint64_t*>(data)[at] : static_cast<const uint32_t*>(data)[at];
  }
};

// Fills counts.scratch, in one launch for short rows and in two for long ones.
Offsets scan_counts(const Counts& counts, Stream stream);

// Addition that stops at `limit`, which is associative. The limit must leave Word's top bit clear.
template <class Word>
struct CappedSum {
  Word limit;

  __device__ Word operator()(Word a, Word b) const { return min(a + b, limit); }
};

// The inclusive scan over each group of `lanes` (a power of two) lanes of a full warp.
template <class Word, class Add = CappedSum<Word>>
__device__ Word scan_lanes(Word value, Add add, int lanes = kWarp) {
  for (int step = 1; step < lanes; step *= 2) {
    const Word below = __shfl_up_sync(kAllLanes, value, step, lanes);
    if ((threadIdx.x & (lanes - 1)) >= step) value = add(value, below);
  }
  return value;
}

// The sum of `value` over the block's earlier threads. A barrier must separate two calls.
template <int kThreads, class Word, class Add = CappedSum<Word>>
__device__ Word sum_of_earlier_threads(Word value, Add add) {
  __shared__ Word warp_sums[kThreads / kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const Word inclusive = scan_lanes(value, add);
  if (lane == kWarp - 1) warp_sums[warp] = inclusive;
  const Word below = __shfl_up_sync(kAllLanes, inclusive, 1);
  __syncthreads();
  constexpr int kWarps = kThreads / kWarp;
  const Word warps = scan_lanes<Word>(lane < warp ? warp_sums[lane] : 0, add, kWarps);
  return add(__shfl_sync(kAllLanes, warps, kWarps - 1), lane == 0 ? 0 : below);
}

// Calls visit(i, count) for this thread's share of the `n` counts from `first` on, rows laid end to end.
template <int kThreads, class Visit>
__device__ void for_each_count(const Counts& counts, int64_t first, int64_t n, Visit visit) {
  constexpr int kInFlight = 8;
  if (counts.values.is_int32()) {
    const int32_t* values = static_cast<const int32_t*>(counts.values.data) + first;
    const int32_t most = min(counts.total, int64_t{INT32_MAX});
    for (int64_t i = threadIdx.x; i < n; i += kInFlight * kThreads) {
      const int left = min(n - i, int64_t{kInFlight * kThreads});
      int32_t held[kInFlight];
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) held[k] = k * kThreads < left ? values[i + k * kThreads] : 0;
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        if (k * kThreads < left) visit(i + k * kThreads, min(max(held[k], 0), most));
      }
    }
  } else {
    for (int64_t i = threadIdx.x; i < n; i += kThreads) visit(i, counts(0, first + i));
  }
}

// Writes to `sums` (shared memory, n + 1 words) `base` and then its running sum with the `n` counts from
// `first` on. The whole block calls it, and it ends with a barrier.
template <int kThreads, class Word>
__device__ void scan_span(const Counts& counts, int64_t first, int n, Word base, CappedSum<Word> add,
                          Word* sums) {
  if (threadIdx.x == 0) sums[0] = base;
  for_each_count<kThreads>(counts, first, n, [&](int i, Word count) { sums[i + 1] = count; });
  __syncthreads();

  // An odd share keeps the lanes in different banks.
  const int share = (n + kThreads - 1) / kThreads | 1;
  const int begin = threadIdx.x * share, end = min(begin + share, n);
  Word sum = 0;
#pragma unroll 4
  for (int i = begin; i < end; ++i) sum = add(sum, sums[i + 1]);
  sum = add(base, sum_of_earlier_threads<kThreads>(sum, add));
  for (int i = begin; i < end; ++i) sums[i + 1] = sum = add(sum, sums[i + 1]);
  __syncthreads();
}

// For few counts: one row's segments + 1 offsets into shared memory, by the whole block, ending with a
// barrier. Word is uint64_t, or uint32_t unless Counts::has_wide_offsets(total).
template <int kThreads, class Word>
__device__ void scan_row(const Counts& counts, int64_t row, Word* offsets) {
  scan_span<kThreads, Word>(counts, row * counts.segments, counts.segments, 0, {Word(counts.total)}, offsets);
}

}  // namespace gatherops
