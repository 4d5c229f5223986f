// The thread block cluster that a block belongs to. Before sm_90, and in a launch without clusters, every
// block is a cluster of its own.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

// Chooses between two expressions. The first is compiled only for GPUs that have clusters.
#if __CUDA_ARCH__ >= 900
#define GATHEROPS_IF_CLUSTERS(with, without) with
#else
#define GATHEROPS_IF_CLUSTERS(with, without) without
#endif

namespace gatherops {

struct Cluster {
  __device__ static uint32_t blocks() { return GATHEROPS_IF_CLUSTERS(__clusterSizeInBlocks(), 1); }
  // This block's number in the cluster, and the cluster's number in the grid.
  __device__ static uint32_t block() { return GATHEROPS_IF_CLUSTERS(__clusterRelativeBlockRank(), 0); }
  __device__ static uint32_t index() { return GATHEROPS_IF_CLUSTERS(__clusterIdx().x, blockIdx.x); }

  // A barrier of all the cluster's threads, which also orders their memory accesses.
  __device__ static void sync() {
    if (blocks() == 1) return __syncthreads();
    GATHEROPS_IF_CLUSTERS(__cluster_barrier_arrive(), void());
    wait();
  }

  // The two halves of a barrier that orders no memory accesses, and that a lone block skips. It tells that
  // the other blocks have started, or that they no longer need this block's shared memory.
  __device__ static void arrive() {
    if (blocks() > 1) GATHEROPS_IF_CLUSTERS(__cluster_barrier_arrive_relaxed(), void());
  }
  __device__ static void wait() {
    if (blocks() > 1) GATHEROPS_IF_CLUSTERS(__cluster_barrier_wait(), void());
  }

  // Like `sync`, but it orders only what each block wrote to its own shared memory. That spares a fence
  // through the L2 cache.
  __device__ static void sync_local_writes() {
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12080
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
    __cluster_barrier_arrive_relaxed();
    __cluster_barrier_wait();
#else
    sync();
#endif
  }

  // The address that this block's shared variable has in block `other`.
  template <class T>
  __device__ static T* in_block(T* shared, uint32_t other) {
    return GATHEROPS_IF_CLUSTERS(static_cast<T*>(__cluster_map_shared_rank(shared, other)), shared);
  }

  // Like a store through `in_block`, without its 64-bit address arithmetic.
  template <class Word>
  __device__ static void store_in_block(Word* shared, uint32_t other, Word word) {
#if __CUDA_ARCH__ >= 900
    uint32_t address = __cvta_generic_to_shared(shared);
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(other));
    if constexpr (sizeof(Word) == 8) {
      asm volatile("st.shared::cluster.b64 [%0], %1;" ::"r"(address), "l"(word));
    } else {
      asm volatile("st.shared::cluster.b32 [%0], %1;" ::"r"(address), "r"(word));
    }
#else
    *shared = word;
#endif
  }
};

}  // namespace gatherops
