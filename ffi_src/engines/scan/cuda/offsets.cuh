// From counts to offsets on a GPU, and from a position back to its segment. Segment i of a row covers
// [offset i, offset i + 1), so a row has segments + 1 offsets, which start at zero and stop at counts.total.
#pragma once

#include "engines/scan/counts.h"
#include "engines/scan/cuda/block_scan.cuh"

namespace gatherops {

// The offsets of one row, in global or in shared memory. Each is two words if `wide`, and otherwise one.
struct RowOffsets {
  const uint32_t* words;
  bool wide;

  __device__ const uint32_t* low_word(int64_t i) const { return words + (i << wide); }
  __device__ int64_t operator()(int64_t i) const {
    return wide ? reinterpret_cast<const int64_t*>(words)[i] : words[i];
  }
};

struct Offsets {
  const uint32_t* data;  // [rows, stride] offsets in global memory
  int64_t stride;
  bool wide;

  __device__ RowOffsets of(int64_t row) const { return {data + (row * stride << wide), wide}; }
  __device__ int64_t operator()(int64_t row, int64_t i) const {
    return RowOffsets{data, wide}(row * stride + i);
  }
};

// The offsets that came with the counts, or else their scan in counts.scratch.
Offsets offsets_of(const Counts& counts, Stream stream);

// A 32-ary search by a whole warp for the last i in [low, high] with holds(i), which is true up to some i and
// is true of `low`. It stops when the bounds are at most kSlack apart.
template <int kSlack = 0, class Index, class Holds>
__device__ void warp_search(Index& low, Index& high, Holds holds) {
  while (high - low > kSlack) {
    const Index step = (high - low + kWarp - 1) / kWarp, probe = low + (threadIdx.x % kWarp + 1) * step;
    low += __popc(__ballot_sync(kAllLanes, probe <= high && holds(probe))) * step;
    high = min(low + step - 1, high);
  }
}

// Addition that stops at `limit`, which is associative. The limit must leave Word's top bit clear.
template <class Word>
struct CappedSum {
  Word limit;

  __device__ Word operator()(Word a, Word b) const { return min(a + b, limit); }
};

constexpr int kCountsPerThread = 8;

template <class Word>
struct alignas(16) CountItems {
  Word at[kCountsPerThread];

  __device__ static bool is_whole(const void* address, int64_t left) {
    return left >= kCountsPerThread && reinterpret_cast<uintptr_t>(address) % alignof(CountItems) == 0;
  }
};

// Loads one thread's items from count `first` on, with the rows laid end to end. Zeros follow `left` counts.
template <class Word>
__device__ CountItems<Word> load_counts(const Counts& counts, int64_t first, int64_t left) {
  CountItems<Word> items;
  if (!counts.values.is_int32()) {
#pragma unroll
    for (int k = 0; k < kCountsPerThread; ++k) items.at[k] = k < left ? counts(0, first + k) : 0;
    return items;
  }
  const int32_t* values = static_cast<const int32_t*>(counts.values.data) + first;
  CountItems<int32_t> raw;
  if (raw.is_whole(values, left)) {
    raw = *reinterpret_cast<const CountItems<int32_t>*>(values);
  } else {
#pragma unroll
    for (int k = 0; k < kCountsPerThread; ++k) raw.at[k] = k < left ? values[k] : 0;
  }
#pragma unroll
  for (int k = 0; k < kCountsPerThread; ++k) items.at[k] = min(Word(max(raw.at[k], 0)), Word(counts.total));
  return items;
}

// For each of the `n` counts from `first` on, writes to `sums` the sum of `base` and the counts before it,
// and returns the sum with all of them. The whole block calls it.
template <int kThreads, class Word>
__device__ Word scan_tiles(const Counts& counts, int64_t first, int64_t n, Word base, CappedSum<Word> add,
                           Word* sums) {
#pragma unroll 1
  for (int64_t start = 0; start < n; start += kThreads * kCountsPerThread) {
    const int64_t i = start + threadIdx.x * kCountsPerThread;
    CountItems<Word> items = load_counts<Word>(counts, first + i, n - i);
    Word sum = 0;
#pragma unroll
    for (Word& word : items.at) {
      const Word count = word;
      word = sum;
      sum = add(sum, count);
    }
    const BlockScan<Word> block = block_scan<kThreads>(sum, add);
#pragma unroll
    for (Word& word : items.at) word = add(add(base, block.before), word);
    if (items.is_whole(sums + i, n - i)) {
      *reinterpret_cast<CountItems<Word>*>(sums + i) = items;
    } else {
#pragma unroll
      for (int k = 0; k < kCountsPerThread; ++k) {
        if (k < n - i) sums[i + k] = items.at[k];
      }
    }
    base = add(base, block.total);
    __syncthreads();
  }
  return base;
}

// The whole block writes the n + 1 offsets of `n` counts to shared memory. It ends with a barrier.
template <int kThreads, class Word>
__device__ void scan_in_block(const Counts& counts, int64_t first, int n, Word limit, Word* offsets) {
  const Word sum = scan_tiles<kThreads, Word>(counts, first, n, 0, {limit}, offsets);
  if (threadIdx.x == 0) offsets[n] = sum;
  __syncthreads();
}

}  // namespace gatherops
