// Decoupled look-back (Merrill and Garland, 2016): a prefix sum over the tiles of a row within one kernel.
// Each tile publishes its own count at once, adds up those of its predecessors until it meets an inclusive
// prefix, and then publishes its own inclusive prefix.
//
// CUB's look-back gives a warp to one sum. A radix pass has 256 sums, so here each takes one thread.
#pragma once

#include <cuda/atomic>

#include "ops/sort/scratch.h"

namespace gatherops::sorting {

// The status words of one row and one digit value, a word for each tile but the last. A word is zero at
// first, then the tile's count plus one, and at last kIsPrefix plus the inclusive prefix. It holds both the
// flag and the value, so relaxed accesses are enough.
class TileStatus {
 public:
  __device__ explicit TileStatus(uint32_t* first) : first_(first) {}

  __device__ void clear(int tile) const { store(tile, 0); }
  __device__ void publish_count(int tile, uint32_t count) const { store(tile, count + 1); }
  __device__ void publish_prefix(int tile, uint32_t prefix) const { store(tile, kIsPrefix + prefix); }

  // Returns the exclusive prefix of `tile`. The tiles before it must be running or done, and the first of
  // them must publish its prefix without a count.
  __device__ uint32_t look_back(int tile) const {
    uint32_t sum = 0;
    for (int nearest = tile - 1;;) {
      uint32_t seen[kWindow];
#pragma unroll
      for (int i = 0; i < kWindow; ++i) seen[i] = word(max(nearest - i, 0)).load(cuda::memory_order_relaxed);
#pragma unroll
      for (int i = 0; i < kWindow; ++i) {
        if (seen[i] == 0) break;
        if (seen[i] & kIsPrefix) return sum + (seen[i] - kIsPrefix);
        sum += seen[i] - 1;
        --nearest;
      }
    }
  }

 private:
  using Word = cuda::atomic_ref<uint32_t, cuda::thread_scope_device>;
  static constexpr int kWindow = 8;  // words that are read at once
  static constexpr uint32_t kIsPrefix = 1u << 31;

  __device__ Word word(int tile) const { return Word(first_[tile * kDigitValues]); }
  __device__ void store(int tile, uint32_t status) const {
    word(tile).store(status, cuda::memory_order_relaxed);
  }

  uint32_t* first_;
};

}  // namespace gatherops::sorting
