// The threads that share a row, and the steps that a block takes together.
//
// A team is one block, or the blocks of a cluster. The first block leads. The others only help with passes
// over the whole row, and write what they find into the leader's shared memory.
#pragma once

#include "base/cuda/cluster.cuh"
#include "engines/scan/cuda/block_scan.cuh"
#include "ops/sample/plan.h"

namespace gatherops::sampling {

constexpr uint32_t kLeader = 0;

__device__ __forceinline__ uint32_t warp_index() { return threadIdx.x / kWarp; }
__device__ __forceinline__ uint32_t warp_count() { return blockDim.x / kWarp; }

__device__ __forceinline__ uint32_t warp_in_team() {
  return warp_index() * Cluster::blocks() + Cluster::block();
}
__device__ __forceinline__ uint32_t team_warps() { return warp_count() * Cluster::blocks(); }

// Like `Cluster::in_block`, but a block reaches its own memory directly, which is quicker.
template <class T>
__device__ __forceinline__ T* in_team_block(T* shared, uint32_t block) {
  return block == Cluster::block() ? shared : Cluster::in_block(shared, block);
}

// Deals the indices below `count` out to the block's threads. Unrolling would only cost instruction fetches.
template <class F>
__device__ __forceinline__ void for_each_index(uint32_t count, F f) {
#pragma unroll 1
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) f(i);
}

__device__ __forceinline__ void clear(uint32_t* words, uint32_t count) {
  for_each_index(count / 4, [&](uint32_t i) { reinterpret_cast<uint4*>(words)[i] = {}; });
}

// The block's one T in shared memory, which no constructor has run on.
template <class T>
__device__ __forceinline__ T& shared() {
  __shared__ __align__(16) std::byte bytes[sizeof(T)];
  return reinterpret_cast<T&>(bytes);
}

// Adds to a number of two words. Shared memory has no 64-bit addition, and the high word seldom changes.
__device__ __forceinline__ void atomic_add_wide(uint32_t* low, uint32_t* high, uint64_t value) {
  const uint32_t carry = (value + atomicAdd(low, uint32_t(value))) >> 32;
  if (carry) atomicAdd(high, carry);
}

__device__ __forceinline__ void atomic_add_wide(uint64_t* sum, uint64_t value) {
  atomic_add_wide(reinterpret_cast<uint32_t*>(sum), reinterpret_cast<uint32_t*>(sum) + 1, value);
}

// Gives lane i the value of the block's warp i, or `neutral`. Two calls for one type need a barrier between.
template <class T>
__device__ __forceinline__ T from_warps(T warp_value, T neutral) {
  __shared__ T values[kWarp];
  if (lane_index() == 0) values[warp_index()] = warp_value;
  __syncthreads();
  return lane_index() < warp_count() ? values[lane_index()] : neutral;
}

__device__ __forceinline__ uint64_t block_total(uint64_t value) {
  return warp_sum(from_warps(warp_sum(value), uint64_t{0}));
}

// Takes a slot from the counter for each bit of a lane's mask, and calls store(slot, bit) where they are
// below the capacity. All lanes of a warp call it. Returns how many slots they took.
template <class Store>
__device__ __forceinline__ uint32_t append(uint32_t mask, uint32_t* counter, uint32_t capacity, Store store) {
  if (!__any_sync(kAllLanes, mask)) return 0;
  const uint32_t through = warp_scan<1, uint32_t>(__popc(mask));
  uint32_t end = lane_index() == kWarp - 1 ? atomicAdd(counter, through) : 0;
  end = __shfl_sync(kAllLanes, end, kWarp - 1) + through;
#pragma unroll 1
  while (mask && end <= capacity) {
    const uint32_t bit = 31 - __clz(mask);
    mask ^= 1u << bit;
    store(--end, bit);
  }
  return __shfl_sync(kAllLanes, through, kWarp - 1);
}

// Where a running sum first exceeds a threshold.
template <class T>
struct Crossing {
  T excess;  // of the threshold over the sum before `index`
  T total;
  int index;  // negative if the sum never does
};

constexpr int kScanThreads = kMinThreads;

// Finds the crossing among values that the block has just written. The threshold is a function of their
// total. Only a few warps scan, because more would wait for each other's shuffles.
template <class T, class Threshold>
__device__ __forceinline__ Crossing<T> block_crossing(const T* values, uint32_t count,
                                                      Threshold threshold_for) {
  __shared__ T warp_sums[kScanThreads / kWarp];
  __shared__ Crossing<T> result;
  const uint32_t run = (count + kScanThreads - 1) / kScanThreads, first = threadIdx.x * run;
  T sum = 0, before = 0;
  __syncthreads();
  if (threadIdx.x < kScanThreads) {
#pragma unroll 1
    for (uint32_t i = first; i < min(first + run, count); ++i) sum += values[i];
    before = warp_scan(sum) - sum;
    if (lane_index() == kWarp - 1) warp_sums[warp_index()] = before + sum;
  }
  __syncthreads();
  if (threadIdx.x < kScanThreads) {
    T total = 0;
#pragma unroll
    for (uint32_t warp = 0; warp < kScanThreads / kWarp; ++warp) {
      if (warp == warp_index()) before += total;
      total += warp_sums[warp];
    }
    const T threshold = threshold_for(total);
    if (threshold >= total && threadIdx.x == 0) result = {0, total, -1};
    if (before <= threshold && threshold - before < sum) {
      Crossing<T> found{threshold - before, total, int(first)};
#pragma unroll 1
      while (found.excess >= values[found.index]) found.excess -= values[found.index++];
      result = found;
    }
  }
  __syncthreads();
  return result;
}

}  // namespace gatherops::sampling
