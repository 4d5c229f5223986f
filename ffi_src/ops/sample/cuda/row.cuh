// A row as the steps of the kernel see it: its logits, their weights, and what the leader knows of them.
//
// A warp adds a tile's weights as floats, always in the same order, and all other sums are of integers. So no
// sum depends on how the tiles are shared out, or on the order of atomics.
#pragma once

#include "base/cuda/prefetch.cuh"
#include "engines/logits/cuda/row.cuh"
#include "ops/sample/cuda/layout.h"
#include "ops/sample/cuda/team.cuh"
#include "ops/sample/filters.h"

namespace gatherops::sampling {

constexpr int kTileVectors = 4;  // that each lane holds of a tile, and that make up a chunk
constexpr int kBins = 1024;

struct Weights {
  float scale, max;

  // The minimum turns the NaN of inf - inf into 0.
  __device__ float exponent(float logit) const { return fminf((logit - max) * scale, 0); }
  __device__ float operator()(float logit) const { return exp2_weight(exponent(logit)); }
};

// The cut comes after the first token at which the running sum of a measure reaches the goal.
struct Goal {
  uint32_t count;  // of tokens, or 0 if they are weighed
  float weight;
  float unit;  // a power of two by which the total weight becomes 2^31 to 2^32, less a margin for rounding

  __device__ static Goal of_count(uint32_t count) { return {count, 0, 0}; }
  __device__ static Goal of_share(float share, float total) {
    const uint32_t exponent = __float_as_uint(1.01f * total) & 0x7f800000;
    return {0, share * total, __uint_as_float(((2 * 127 + 31u) << 23) - exponent)};
  }
};

// The logits from one depth up to another.
struct Bracket {
  uint32_t begin, end;

  __device__ float least_above() const { return logit_at(begin - 1); }
  __device__ float least() const { return logit_at(end - 1); }
};

// What a pass finds of the tokens in and above its bracket.
struct Tally {
  uint32_t inside = 0, above = 0;
  uint32_t first_depth = UINT32_MAX, last_depth = 0;  // of those inside
};

__device__ __forceinline__ uint32_t* shared_bins() {
  // A further one takes what is out of range, which spares a branch.
  __shared__ __align__(16) uint32_t bins[kBins + 1];
  return bins;
}

// The list, which other steps use for other things while it holds no candidates.
template <class T>
__device__ __forceinline__ T* list_memory() {
  extern __shared__ __align__(16) std::byte memory[];
  return reinterpret_cast<T*>(memory);
}

__device__ __forceinline__ void clear(uint32_t* words, uint32_t count) {
#pragma unroll 1
  for (uint32_t i = threadIdx.x; i < count / 4; i += blockDim.x) reinterpret_cast<uint4*>(words)[i] = {};
}

// A rank without gaps: the position follows right after the bits of the depth that the type has.
using Key = uint64_t;

template <FloatType kType>
struct Row {
  using Bits = LogitBits<kType>;
  using Vector = LogitVector<kType>;
  using Vectors = Vector[kTileVectors];
  static constexpr uint32_t kSize = Vector::kSize, kChunk = kTileVectors * kSize;
  static constexpr uint32_t kStride = kWarp * kSize, kTile = kTileChunks * kChunk;
  static constexpr uint32_t kUnusedBits = kType == FloatType::kF32 ? 0 : kType == FloatType::kF16 ? 13 : 16;
  static constexpr uint32_t kUnused = (1u << kUnusedBits) - 1;
  static constexpr Key kPositionBits = ~rank_at(~kUnused);

  LogitRow<kType> logits;
  Layout layout;
  std::byte* summaries;  // in the leader's shared memory, or in scratch
  Weights weights;

  __device__ uint32_t chunks() const { return layout.tiles * kTileChunks; }
  __device__ Bits* bests() const { return reinterpret_cast<Bits*>(summaries); }
  __device__ uint64_t* sums() const { return reinterpret_cast<uint64_t*>(bests() + chunks()); }
  __device__ uint32_t* counts() const { return reinterpret_cast<uint32_t*>(sums() + layout.tiles); }

  // To and from the fixed point of `sums`, in which the row's total stays below 2^63.
  __device__ uint64_t fixed(float weight) const {
    return __float2ull_ru(weight * power_of_two(fraction_bits()));
  }
  __device__ float floating(uint64_t sum) const { return sum * power_of_two(-fraction_bits()); }

  __device__ Key key_of(float logit, uint32_t position) const {
    return rank_at(depth_of(logit)) | Key{position} << position_shift();
  }
  __device__ Key key_of(Rank cut) const {
    return rank_at((depth_in(cut) + kUnused) & ~kUnused) + (Key{position_in(cut)} << position_shift());
  }
  __device__ static float logit_of(Key key) { return logit_at(depth_in(key) & ~kUnused); }
  __device__ uint32_t position_of(Key key) const { return (key & kPositionBits) >> position_shift(); }

  // Starts a tile on its way into L2.
  __device__ void prefetch(uint32_t tile) const {
    const uint32_t position = tile * kTile + lane_index() * kChunk;
    if (position < logits.n) prefetch_l2(logits.data + position);
  }

  // A bit for each of the logits that is.
  __device__ static uint32_t at_least(const Vectors& vectors, float least) {
    uint32_t mask = 0;
#pragma unroll
    for (uint32_t i = 0; i < kChunk; ++i) {
      if (vectors[i / kSize][i % kSize] >= least) mask |= 1u << i;
    }
    return mask;
  }

  // How far that bit's logit lies from a lane's first of the tile.
  __device__ static uint32_t offset_of(uint32_t bit) { return bit / kSize * kStride + bit % kSize; }

 private:
  __device__ int fraction_bits() const { return min(40, 31 + __clz(logits.n)); }
  __device__ int position_shift() const { return kUnusedBits + __clz(logits.n); }
  __device__ static float power_of_two(int exponent) { return __int_as_float((127 + exponent) << 23); }
};

}  // namespace gatherops::sampling
