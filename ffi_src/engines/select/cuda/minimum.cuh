// The extreme keys of a thread, and the smallest of a team of lanes.
#pragma once

#include "base/cuda/launch.cuh"

namespace gatherops::selection {

template <class W, int kCount>
__device__ __forceinline__ W smallest(const W (&keys)[kCount]) {
  W least = keys[0];
#pragma unroll
  for (int i = 1; i < kCount; ++i) least = min(least, keys[i]);
  return least;
}

template <class W, int kCount>
__device__ __forceinline__ W largest(const W (&keys)[kCount]) {
  W most = keys[0];
#pragma unroll
  for (int i = 1; i < kCount; ++i) most = max(most, keys[i]);
  return most;
}

// The minimum over each aligned team of `lanes` lanes, a power of two.
template <class W>
__device__ __forceinline__ W team_min(W value, int lanes) {
  constexpr int kHalf = kWarp / 2;
  if (lanes == kWarp) return warp_min(value);
  if (lanes == kHalf) {
    const bool is_upper = threadIdx.x & kHalf;
    const W lower = warp_min(is_upper ? ~W{0} : value), upper = warp_min(is_upper ? value : ~W{0});
    return is_upper ? upper : lower;
  }
#pragma unroll
  for (int distance = 1; distance < kHalf / 2; distance *= 2) {
    if (distance < lanes) value = min(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

}  // namespace gatherops::selection
