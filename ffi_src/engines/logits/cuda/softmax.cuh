// The sums of softmax.h on CUDA. A warp holds a chunk in registers, and one warp adds up the chunks of a row.
// All lanes call these functions, and all get the result.
#pragma once

#include "engines/logits/cuda/warp_load.cuh"
#include "engines/logits/softmax.h"

namespace gatherops {

// The kernels work by warps, and their blocks only bundle a few of those.
constexpr int kSoftmaxThreads = 4 * kWarp;

inline Grid grid_of_warps(int64_t warps) {
  return {ceil_div(warps * kWarp, kSoftmaxThreads), kSoftmaxThreads};
}

template <FloatType kType>
struct SoftmaxChunk {
  using Vector = LogitVector<kType>;
  static constexpr int kVectors = kSoftmaxChunkBytes / (kWarp * sizeof(Vector));
  static constexpr int kStride = kWarp * Vector::kSize, kLength = kVectors * kStride;

  uint32_t begin, length;
  Vector vectors[kVectors];

  __device__ SoftmaxChunk(const LogitRow<kType>& row, uint32_t index)
      : begin(index * kLength), length(min(row.n - begin, kLength)) {
    load_in_warp(row, begin, vectors);
  }

  // The position of the first logit in this lane's vectors[i].
  __device__ uint32_t position(int i) const {
    return begin + i * kStride + threadIdx.x % kWarp * Vector::kSize;
  }

  // Calls visit(i), unless vectors[i] lies after the row in all lanes.
  template <class Visit>
  __device__ void for_each_vector(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (i * kStride < length) visit(i);
    }
  }

  // The largest `lane_max` of the warp is the chunk's maximum.
  __device__ WeightSums sums(const Temperature& temperature, float lane_max) const {
    const float max = warp_max_or_nan(lane_max);
    const Weights weigh(temperature, max);
    float weights = 0, moment = 0;
    for_each_vector([&](int i) {
#pragma unroll
      for (int j = 0; j < Vector::kSize; ++j) {
        const float exponent = weigh.bounded_exponent(vectors[i][j]), weight = exp2_weight(exponent);
        weights += weight;
        moment = fmaf(weight, exponent, moment);
      }
    });
    return {max, warp_sum(weights), warp_sum(moment)};
  }
};

// Adds up the sums of a row's chunks, which are WeightSums or derive from it.
template <class Sums>
__device__ WeightSums sum_chunks(const Sums* sums, uint32_t chunks, const Temperature& temperature) {
  if (chunks == 1) return sums[0];
  float max = -kInfinity, weights = 0, moment = 0;
#pragma unroll 4
  for (uint32_t i = threadIdx.x % kWarp; i < chunks; i += kWarp) max = max_or_nan(max, sums[i].max);
  max = warp_max_or_nan(max);
  const Weights weigh(temperature, max);
#pragma unroll 4
  for (uint32_t i = threadIdx.x % kWarp; i < chunks; i += kWarp) {
    const WeightSums chunk = sums[i];
    const float exponent = weigh.bounded_exponent(chunk.max), factor = exp2_weight(exponent);
    weights = fmaf(factor, chunk.weights, weights);
    moment = fmaf(factor, fmaf(exponent, chunk.weights, chunk.moment), moment);
  }
  return {max, warp_sum(weights), warp_sum(moment)};
}

}  // namespace gatherops
