// What the current GPU offers, and checked kernel launches. Nothing here synchronises or allocates.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "base/cuda/warp.cuh"
#include "base/portable.h"

namespace gatherops {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  // Only a stored program gets this far with a build that does not suit the GPU.
  const bool is_unsuited = status == cudaErrorNoKernelImageForDevice ||
                           status == cudaErrorInsufficientDriver || status == cudaErrorUnsupportedPtxVersion;
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status) +
                           (is_unsuited ? ". `python -m jax_gatherops` says how to fix that." : ""));
}

inline int device_attribute(cudaDeviceAttr attribute) {
  int device, value;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

inline int multiprocessors() { return device_attribute(cudaDevAttrMultiProcessorCount); }
int max_shared_bytes();  // of a block, static and dynamic together
bool has_clusters();

// The dynamic shared memory that a block of `kernel` can have.
template <class... Params>
int shared_room(void (*kernel)(Params...)) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel));
  return max_shared_bytes() - static_cast<int>(attributes.sharedSizeBytes);
}

// Whether `kernel` can run in clusters: the GPU has them, and so had the target it was compiled for.
template <class... Params>
bool runs_in_clusters(void (*kernel)(Params...)) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel));
  return attributes.ptxVersion >= 90 && has_clusters();
}

// A cluster of more blocks needs an opt-in. A small GPU or a MIG slice may hold fewer.
constexpr int kPortableCluster = 8;

// The most blocks that a cluster of `kernel` can have with these resources, or 0 if it can form none.
template <class... Params>
int max_cluster_blocks(void (*kernel)(Params...), int threads, int shared_bytes) {
  if (!runs_in_clusters(kernel)) return 0;
  const int room = shared_room(kernel);
  if (shared_bytes > room) return 0;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, room));
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  const cudaLaunchConfig_t config{dim3(2 * kPortableCluster), dim3(threads),
                                  static_cast<size_t>(shared_bytes)};
  int blocks;
  check(cudaOccupancyMaxPotentialClusterSize(&blocks, kernel, &config));
  return blocks;
}

struct Grid {
  int64_t blocks;
  int threads;
  int64_t shared_bytes = 0;
  int cluster = 1;  // blocks in a cluster
};

template <class... Params, class... Args>
void launch(void (*kernel)(Params...), Grid grid, Stream stream, const Args&... args) {
  static_assert((round_up(sizeof(Params), 16) + ... + 0) <= 4096,
                "drivers before 530 take 4 KB of parameters");
  if (grid.blocks > INT32_MAX) throw std::invalid_argument("the problem needs more blocks than a grid has");
  if (grid.shared_bytes > 0) {
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, kernel));
    const int room = max_shared_bytes() - static_cast<int>(attributes.sharedSizeBytes);
    if (grid.shared_bytes > room)
      throw std::runtime_error("a kernel needs more shared memory than the GPU has");
    if (grid.shared_bytes > attributes.maxDynamicSharedSizeBytes) {
      // Always the most there is: the limit belongs to the kernel, which other threads launch too.
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, room));
    }
  }
  if (grid.cluster > kPortableCluster) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  }
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  const cudaLaunchConfig_t config{
      dim3(grid.blocks), dim3(grid.threads),        static_cast<size_t>(grid.shared_bytes), stream,
      &cluster,          grid.cluster > 1 ? 1u : 0u};
  check(cudaLaunchKernelEx(&config, kernel, args...));
}

}  // namespace gatherops
