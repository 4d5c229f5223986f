// A quicker way to the cut and the draw, where the list is short and holds all tokens that stay, as it does
// for most values of top_k and min_p. An enumeration sort orders the list twice, by rank and by position. One
// warp then finds the cut in the first order and draws in the second. Nothing is read from global memory.
#pragma once

#include "ops/sample/cuda/row.cuh"

namespace gatherops::sampling {

constexpr Rank kUnsettled = ~Rank{0};
constexpr uint32_t kShortList = kBins * sizeof(uint32_t) / (2 * sizeof(Key));

// The two orders take the place of the bins.
__device__ __forceinline__ Key* by_rank() { return reinterpret_cast<Key*>(shared_bins()); }
__device__ __forceinline__ Key* by_position() { return by_rank() + kShortList; }

template <FloatType kType>
__device__ __forceinline__ void sort_short_list(uint32_t count) {
  const Key* list = list_memory<Key>();
  for_each_index(2 * count, [&](uint32_t i) {
    const bool is_second = i >= count;
    const Key key = list[i - is_second * count], mask = is_second ? Row<kType>::kPositionBits : ~Key{0};
    uint32_t place = 0;
#pragma unroll 4
    for (uint32_t j = 0; j < count; ++j) place += (list[j] & mask) < (key & mask);
    (is_second ? by_position() : by_rank())[place] = key;
  });
  __syncthreads();
}

struct Reach {
  uint64_t total;
  uint32_t index;  // `count` or more if the sum never exceeds the threshold
};

// Where the running weight of those keys that are below `end` first exceeds `least + total * share / 2^64`.
// One warp calls it. It is not inlined, so that the draw finds its instructions in the cache.
template <FloatType kType>
__device__ __noinline__ Reach reach_in(const Key* keys, uint32_t count, Key end, uint64_t least,
                                       uint64_t share) {
  constexpr uint32_t kItems = kShortList / kWarp;
  const Row<kType>& row = shared<Row<kType>>();
  uint64_t through[kItems], sum = 0;
#pragma unroll
  for (uint32_t i = 0; i < kItems; ++i) {
    const uint32_t index = lane_index() * kItems + i;
    const uint64_t weight = row.fixed_weight(row.logit_of(keys[index]));
    through[i] = sum += index < count && keys[index] < end ? weight : 0;
  }
  const uint64_t before = warp_scan(sum) - sum, total = __shfl_sync(kAllLanes, before + sum, kWarp - 1);
  const uint64_t threshold = least + __umul64hi(total, share);
  uint32_t within = 0;
#pragma unroll
  for (const uint64_t own : through) within += before + own <= threshold;
  return {total, warp_sum(within)};
}

// Sorts the list and finds the cut for top_k and top_p. It returns kUnsettled if the list ends too early,
// which it cannot if it `is_complete`, that is, holds all that min_p keeps. `total` is the row's weight,
// which is needed only for top_p without top_k.
template <FloatType kType>
__device__ __forceinline__ Rank cut_in_short_list(const Row<kType>& row, uint32_t listed,
                                                  const Filters& filters, float total, bool is_complete) {
  __shared__ Rank cut;
  sort_short_list<kType>(listed);
  if (!filters.top_k && !filters.has_top_p()) return kNoCut;
  if (warp_index() == 0) {
    const uint32_t count = filters.top_k ? min(filters.top_k, listed) : listed;
    uint32_t last = count - 1;
    bool is_reached = is_complete || filters.top_k == count;
    if (filters.has_top_p()) {
      const uint64_t goal =
          filters.top_k ? __float2ull_rn(filters.top_p * 0x1p64f) : row.fixed(filters.top_p * total);
      const uint64_t below = goal - (goal > 0);
      const uint32_t index =
          reach_in<kType>(by_rank(), count, ~Key{0}, filters.top_k ? 0 : below, filters.top_k ? below : 0)
              .index;
      is_reached |= !filters.top_k && index < count;
      last = min(last, index);
    }
    if (lane_index() == 0) cut = is_reached ? row.cut_after(by_rank()[last]) : kUnsettled;
  }
  __syncthreads();
  return cut;
}

}  // namespace gatherops::sampling
