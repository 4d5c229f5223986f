// A row as the steps of the kernel see it: how they read its logits, and where they keep what they have
// found.
//
// A warp adds a tile's weights as floats, always in the same order, and all other sums are of integers. So no
// sum depends on how the tiles are shared out, or on the order of atomics.
#pragma once

#include "base/cuda/prefetch.cuh"
#include "engines/logits/cuda/row.cuh"
#include "ops/sample/cuda/team.cuh"
#include "ops/sample/filters.h"

namespace gatherops::sampling {

constexpr int kTileVectors = 4;  // that each lane holds of a tile, and that make up a chunk
constexpr int kBins = 1024;

// What a row's options ask of the first pass.
struct Request {
  Filters filters;
  bool selects;  // the cut takes a search, or the draw needs the weights before it
  bool weighs;   // the whole row's weight is needed

  __device__ Request(const Filters& f, bool draws)
      : filters(f),
        selects(f.top_k || f.has_top_p() || (draws && f.has_min_p())),
        weighs(!f.top_k && (f.has_top_p() || (draws && !selects))) {}
};

// The logits from one depth up to, but without, another.
struct Bracket {
  uint32_t begin, end;

  __device__ float least() const { return logit_at(end - 1); }
};

__device__ __forceinline__ uint32_t* shared_bins() {
  // The last bin takes what is out of range, which spares a branch.
  __shared__ __align__(16) uint32_t bins[kBins + 1];
  return bins;
}

// The list of candidates for the cut. While it holds none, other steps borrow its memory.
template <class T>
__device__ __forceinline__ T* list_memory() {
  extern __shared__ __align__(16) std::byte memory[];
  return reinterpret_cast<T*>(memory);
}

// A listed token is its rank without gaps: the position comes right after those bits of the depth that the
// logits' type has. So a radix select wastes no digits.
using Key = uint64_t;

// Each block keeps its row in `shared<Row>()`, where it takes up no registers.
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
  uint32_t top;  // the depth of the maximum. It and the weights are known after the first pass.

  __device__ uint32_t chunks() const { return layout.tiles * kTileChunks; }
  __device__ Bits* bests() const { return reinterpret_cast<Bits*>(summaries); }
  __device__ uint64_t* sums() const { return reinterpret_cast<uint64_t*>(bests() + chunks()); }
  __device__ uint32_t* counts() const { return reinterpret_cast<uint32_t*>(sums() + layout.tiles); }

  // These convert to and from the fixed point of `sums`, in which the row's total stays below 2^63.
  __device__ uint64_t fixed(float weight) const {
    return __float2ull_ru(weight * power_of_two(fraction_bits()));
  }
  __device__ uint64_t fixed_weight(float logit) const { return fixed(weights(logit)); }
  __device__ float floating(uint64_t sum) const { return sum * power_of_two(-fraction_bits()); }

  __device__ float total_of_tiles() const {
    uint64_t total = 0;
    for_each_index(layout.tiles, [&](uint32_t tile) { total += sums()[tile]; });
    return floating(block_total(total));
  }

  __device__ Key key_at(uint32_t position) const {
    return rank_at(depth_of(logits[position])) | Key{position} << position_shift();
  }
  __device__ Key key_of(Rank cut) const {
    return rank_at((depth_in(cut) + kUnused) & ~kUnused) + (Key{position_in(cut)} << position_shift());
  }
  __device__ static float logit_of(Key key) { return logit_at(depth_in(key) & ~kUnused); }
  __device__ uint32_t position_of(Key key) const { return (key & kPositionBits) >> position_shift(); }

  // The cut that keeps a listed token and all before it.
  __device__ Rank cut_after(Key key) const { return rank_of(logit_of(key), position_of(key) + 1); }

  // Starts a tile on its way into L2.
  __device__ void prefetch(uint32_t tile) const {
    const uint32_t position = tile * kTile + lane_index() * kChunk;
    if (position < logits.n) prefetch_l2(logits.data + position);
  }

  // Deals the tiles out to the team's warps, and calls f(tile, position, vectors) with this lane's vectors
  // from that position on, kStride apart. Later passes go backwards, since the row's end is likelier to be in
  // L2.
  template <bool kIsFirstPass, class F>
  __device__ void read_tiles(F f) const {
    const uint32_t step = kIsFirstPass ? team_warps() : -team_warps();
    uint32_t tile = kIsFirstPass ? warp_in_team() : layout.tiles - 1 - warp_in_team();
#pragma unroll 1
    for (; tile < layout.tiles; tile += step) {
      const uint32_t first = tile * kTile + lane_index() * kSize;
      Vectors vectors;
      prefetch(tile + step);
      logits.load([&](int v) { return first + v * kStride; }, vectors);
      f(tile, first, vectors);
    }
  }

  // Deals a few positions out to the block's threads, and calls f(logit, position).
  template <class F>
  __device__ void read_each(uint32_t begin, uint32_t end, F f) const {
#pragma unroll 2
    for (uint32_t i = begin + threadIdx.x; i < end; i += blockDim.x) f(logits[i], i);
  }

  // The position in a tile at which the running sum of measure(logit, position) exceeds a threshold, or else
  // the last that adds anything. It overwrites the list.
  template <class Measure>
  __device__ uint32_t crossing_in_tile(uint32_t tile, uint64_t threshold, Measure measure) const {
    const uint32_t first = tile * kTile, count = min(kTile, logits.n - first);
    uint64_t* values = list_memory<uint64_t>();
    read_each(first, first + count, [&](float logit, uint32_t i) { values[i - first] = measure(logit, i); });
    return first +
           block_crossing(values, count, [&](uint64_t total) { return min(threshold, total - 1); }).index;
  }

  // A mask with a bit for each logit of the vectors, which is set if that logit is at least `least`.
  __device__ static uint32_t at_least(const Vectors& vectors, float least) {
    uint32_t mask = 0;
#pragma unroll
    for (uint32_t i = 0; i < kChunk; ++i) {
      if (vectors[i / kSize][i % kSize] >= least) mask |= 1u << i;
    }
    return mask;
  }

  // How far the logit of such a bit lies from the lane's first, where the vectors are kStride apart.
  __device__ static uint32_t offset_of(uint32_t bit) { return bit / kSize * kStride + bit % kSize; }

 private:
  __device__ int fraction_bits() const { return min(40, 31 + __clz(logits.n)); }
  __device__ int position_shift() const { return kUnusedBits + __clz(logits.n); }
  __device__ static float power_of_two(int exponent) { return __int_as_float((127 + exponent) << 23); }
};

}  // namespace gatherops::sampling
