// How the blocks of a cluster, which hold one tile of a row each, place and exchange their runs in a pass of
// a radix sort.
#pragma once

#include "base/cuda/cluster.cuh"
#include "base/divisor.h"
#include "base/paths.h"
#include "ops/sort/cuda/radix_tile.cuh"

namespace gatherops::sorting {

// Lies in shared memory.
struct ClusterRuns {
  uint32_t starts[kDigitValues + 1];  // in the tile, and then its size
  uint32_t shifts[kDigitValues];      // from a position in the tile to one in the row

  // Finds the shifts once every block has its starts. Before a run come the smaller digit values of every
  // block, and the same value of the earlier blocks. It begins with a barrier of the cluster, and ends with
  // one of the block.
  __device__ void place() {
    const uint32_t block = Cluster::block(), blocks = Cluster::blocks();
    Cluster::sync_local_writes();
    if (is_digit_thread()) {
      uint32_t start = 0;
#pragma unroll 8
      for (uint32_t other = 0; other < blocks; ++other) {
        start += Cluster::in_block(starts, other)[threadIdx.x + (other < block)];
      }
      shifts[threadIdx.x] = start - starts[threadIdx.x];
    }
    __syncthreads();
  }
};

// Gives each row a cluster, if CUDA says that the GPU can hold one of this shape.
template <class Kernel, class... Args>
bool try_launch(const char* path, Kernel kernel, const Sort& p, ClusterShape shape, int shared_bytes,
                Stream stream, const Args&... args) {
  const TileShape tile = shape.tile;
  if (!take_path(path, shape.blocks <= max_cluster_blocks(kernel, tile.threads(), shared_bytes)))
    return false;
  launch(kernel, {p.rows() * shape.blocks, tile.threads(), shared_bytes, shape.blocks}, stream, p, tile,
         Divisor<uint32_t>(tile.size()), args...);
  return true;
}

}  // namespace gatherops::sorting
