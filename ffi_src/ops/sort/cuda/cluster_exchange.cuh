// How the blocks of a cluster, which hold one tile of a row each, place and exchange their runs in a pass of
// a radix sort.
#pragma once

#include "ops/sort/cuda/radix_tile.cuh"

namespace gatherops::sorting {

#if __CUDA_ARCH__ >= 900
template <class T>
__device__ T* in_block(T* shared, uint32_t block) {
  return static_cast<T*>(__cluster_map_shared_rank(shared, block));
}

// Like a store through `in_block`, without its 64-bit address arithmetic.
template <class Word>
__device__ void store_in_block(Word* shared, uint32_t block, Word word) {
  uint32_t address = __cvta_generic_to_shared(shared);
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
  if constexpr (sizeof(Word) == 8) {
    asm volatile("st.shared::cluster.b64 [%0], %1;" ::"r"(address), "l"(word));
  } else {
    asm volatile("st.shared::cluster.b32 [%0], %1;" ::"r"(address), "r"(word));
  }
}

// Orders only what blocks did in their own shared memory, which spares a fence through the L2 cache.
__device__ inline void sync_local_writes() {
#if CUDART_VERSION >= 12080
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  __cluster_barrier_arrive_relaxed();
#else
  __cluster_barrier_arrive();
#endif
  __cluster_barrier_wait();
}

// Lies in shared memory.
struct ClusterRuns {
  uint32_t starts[kDigitValues + 1];  // in the tile, and then its size
  uint32_t shifts[kDigitValues];      // from a position in the tile to one in the row

  // Finds the shifts once every block has its starts. Before a run come the smaller digit values of every
  // block, and the same value of the earlier blocks. It begins with a barrier of the cluster, and ends with
  // one of the block.
  __device__ void place(uint32_t block, uint32_t blocks) {
    sync_local_writes();
    if (is_digit_thread()) {
      uint32_t start = 0;
#pragma unroll 8
      for (uint32_t other = 0; other < blocks; ++other) {
        start += in_block(starts, other)[threadIdx.x + (other < block)];
      }
      shifts[threadIdx.x] = start - starts[threadIdx.x];
    }
    __syncthreads();
  }
};
#endif

}  // namespace gatherops::sorting
