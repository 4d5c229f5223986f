// Reductions over a warp. All lanes call them, and all get the result. Integers use the reduce instruction
// where there is one, 64-bit ones too, for which CUB's WarpReduce shuffles.
#pragma once

#include <cstdint>

#include "base/cuda/architecture.cuh"

namespace gatherops {

__device__ __forceinline__ uint32_t lane_index() { return threadIdx.x % kWarp; }

// The warp's number in a grid of blocks of kThreads.
template <int kThreads>
__device__ __forceinline__ int64_t warp_in_grid() {
  return int64_t{blockIdx.x} * (kThreads / kWarp) + threadIdx.x / kWarp;
}

// A barrier of the block. The vote tells the compiler that whole warps take a branch on the result.
__device__ __forceinline__ bool any_in_block(bool holds) {
  return __any_sync(kAllLanes, __syncthreads_or(holds));
}

template <class T, class Combine>
__device__ __forceinline__ T butterfly(T value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

#ifdef GATHEROPS_BEFORE_AMPERE
// The last shuffle tells the compiler that the lanes agree, as the instruction would. Without it ptxas runs
// out of predicates in the sample sort, when it compiles this code for a later GPU.
#define GATHEROPS_REDUCE(instruction, combined) \
  __shfl_sync(kAllLanes, butterfly(value, [](auto a, auto b) { return combined; }), 0)
#else
#define GATHEROPS_REDUCE(instruction, combined) instruction(kAllLanes, value)
#endif

// These four take 32-bit integers.
template <class T>
__device__ __forceinline__ T warp_sum(T value) {
  return GATHEROPS_REDUCE(__reduce_add_sync, a + b);
}

template <class T>
__device__ __forceinline__ T warp_min(T value) {
  return GATHEROPS_REDUCE(__reduce_min_sync, min(a, b));
}

template <class T>
__device__ __forceinline__ T warp_max(T value) {
  return GATHEROPS_REDUCE(__reduce_max_sync, max(a, b));
}

__device__ __forceinline__ uint32_t warp_or(uint32_t value) {
  return GATHEROPS_REDUCE(__reduce_or_sync, a | b);
}

#undef GATHEROPS_REDUCE

// Always in the same order.
__device__ __forceinline__ float warp_sum(float value) {
  return butterfly(value, [](float a, float b) { return a + b; });
}

__device__ __forceinline__ uint64_t warp_sum(uint64_t value) {
  const auto part = [&](int shift, uint32_t mask) {
    return uint64_t{warp_sum(uint32_t(value >> shift) & mask)} << shift;
  };
  return part(0, 0xffff) + part(16, 0xffff) + part(32, UINT32_MAX);
}

__device__ __forceinline__ uint64_t warp_or(uint64_t value) {
  return uint64_t{warp_or(uint32_t(value >> 32))} << 32 | warp_or(uint32_t(value));
}

__device__ __forceinline__ uint64_t warp_min(uint64_t value) {
  const uint32_t high = warp_min(uint32_t(value >> 32));
  return uint64_t{high} << 32 | warp_min(value >> 32 == high ? uint32_t(value) : ~0u);
}

}  // namespace gatherops
