// What the leader does alone with its list of candidates: it fills it from the few chunks that hold them, and
// finds the cut in it by a radix select on histograms of weight or count.
#pragma once

#include "ops/sample/cuda/row.cuh"

namespace gatherops::sampling {

constexpr uint32_t kTooMany = UINT32_MAX;

// Lists the tokens of at least `least` and returns their number, or kTooMany if a pass would serve better.
// It first queues the chunks whose best is such a token in the last quarter of the list, and then reads
// those.
template <FloatType kType>
__device__ __forceinline__ uint32_t list_from_chunks(float least) {
  const Row<kType> row = shared<Row<kType>>();
  using Vector = LogitVector<kType>;
  __shared__ uint32_t queued, listed;
  const uint32_t capacity = row.layout.capacity / 4 * 3,
                 max_queued = min(row.layout.capacity / 2, row.chunks() / 4 * 3);
  Key* list = list_memory<Key>();
  uint32_t* queue = reinterpret_cast<uint32_t*>(list + capacity);
  // If all of 32 evenly spaced chunks have such a token, then most likely too many have.
  const uint32_t probed = row.chunks() / kWarp * lane_index();
  if (__all_sync(kAllLanes, widen_logit<kType>(row.bests()[probed]) >= least)) return kTooMany;
  if (threadIdx.x == 0) queued = listed = 0;
  __syncthreads();

#pragma unroll 1
  for (uint32_t base = warp_index() * row.kTile; base < row.chunks(); base += warp_count() * row.kTile) {
    const uint32_t first = base + lane_index() * row.kSize;
    Vector bests[kTileVectors];
    uint32_t valid = 0;
#pragma unroll
    for (uint32_t v = 0; v < kTileVectors; ++v) {
      const uint32_t chunk = first + v * row.kStride;
      bests[v] = *reinterpret_cast<const Vector*>(row.bests() + min(chunk, row.chunks() - row.kSize));
      if (chunk < row.chunks()) valid |= ((1u << row.kSize) - 1) << v * row.kSize;
    }
    append(row.at_least(bests, least) & valid, &queued, max_queued,
           [&](uint32_t slot, uint32_t bit) { queue[slot] = (first + row.offset_of(bit)) * row.kChunk; });
  }
  __syncthreads();
  const uint32_t count = queued;
  if (count > max_queued) return kTooMany;

  // Four adjacent lanes read four chunks. Those are spread over the warps, so that few chunks occupy many.
  const uint32_t groups = blockDim.x / 4, within = lane_index() % 4 * row.kSize;
#pragma unroll 1
  for (uint32_t base = warp_index() * (kWarp / 4); base < count; base += kTileVectors * groups) {
    const uint32_t entry = base + lane_index() / 4;
    uint32_t firsts[kTileVectors], valid = 0;
#pragma unroll
    for (uint32_t v = 0; v < kTileVectors; ++v) {
      firsts[v] = queue[min(entry + v * groups, count - 1)] + within;
      if (entry + v * groups < count) valid |= ((1u << row.kSize) - 1) << v * row.kSize;
    }
    Vector vectors[kTileVectors];
    row.logits.load([&](int v) { return firsts[v]; }, vectors);
    append(row.at_least(vectors, least) & valid, &listed, capacity, [&](uint32_t slot, uint32_t bit) {
      list[slot] = row.key_at(queue[entry + bit / row.kSize * groups] + within + bit % row.kSize);
    });
  }
  __syncthreads();
  return listed <= capacity ? listed : kTooMany;
}

// Deals the listed keys out to the block's threads. Neighbours in the list mostly come from one tile, so a
// warp's lanes take keys that lie far apart, and their atomics on the tiles seldom meet.
template <class F>
__device__ __forceinline__ void for_each_listed(uint32_t count, F f) {
  const uint32_t run = (count + kWarp - 1) / kWarp | 1;  // an odd length spreads the lanes over the banks
  const uint32_t first = lane_index() * run, end = min(first + run, count);
#pragma unroll 2
  for (uint32_t i = first + warp_index(); i < end; i += warp_count()) f(list_memory<Key>()[i]);
}

constexpr uint32_t kFinalists = 2 * kWarp;

// The cut after the first key at which the running sum exceeds the threshold, or else kNoCut. Only the listed
// keys from `begin` up to `end` count, and `at_most` bounds their number. Each adds its weight times `unit`,
// or 1 if `unit` is 0. Histograms narrow the range to a few finalists, which are then ranked one by one.
// It is not inlined, so that top_p after top_k finds its instructions in the cache.
template <FloatType kType>
__device__ __forceinline__ Rank select_in_list(uint32_t listed, uint32_t at_most, Key begin, Key end,
                                               float unit, uint32_t threshold) {
  const Row<kType> row = shared<Row<kType>>();
  constexpr uint32_t kBits = 9;
  __shared__ Key keys[kFinalists];
  __shared__ uint32_t measures[kFinalists], counter;
  __shared__ Rank cut;
  const auto measure = [&, one = float(unit == 0)](Key key) {
    return __float2uint_rn(fmaf(row.weights(row.logit_of(key)), unit, one));
  };
  uint32_t count = at_most;
#pragma unroll 1
  do {
    __syncthreads();
    if (threadIdx.x == 0) counter = 0, cut = kNoCut;
    clear(shared_bins(), 1 << kBits);
    __syncthreads();
    if (count > kFinalists) {
      const int shift = max(int(64 - kBits) - __clzll(end - 1 - begin), 0);
      for_each_listed(listed, [&](Key key) {
        if (begin <= key && key < end) atomicAdd(shared_bins() + ((key - begin) >> shift), measure(key));
      });
      const auto bin = block_crossing(shared_bins(), 1 << kBits, [&](uint32_t) { return threshold; });
      if (bin.index < 0) return kNoCut;
      threshold = bin.excess;
      begin += Key(bin.index) << shift;
      end = min(end, begin + (Key{1} << shift));
    }
    for_each_listed(listed, [&](Key key) {
      if (begin <= key && key < end) {
        if (const uint32_t slot = atomicAdd(&counter, 1); slot < kFinalists)
          keys[slot] = key, measures[slot] = measure(key);
      }
    });
    __syncthreads();
    count = counter;
  } while (count > kFinalists);

  // Each warp holds all the finalists, and adds up what lies before some of them.
  const uint32_t low = lane_index(), high = low + kWarp;
  const Key low_key = low < count ? keys[low] : kNoCut, high_key = high < count ? keys[high] : kNoCut;
  const uint32_t low_measure = low < count ? measures[low] : 0,
                 high_measure = high < count ? measures[high] : 0;
#pragma unroll 1
  for (uint32_t i = warp_index(); i < count; i += warp_count()) {
    const Key key = keys[i];
    const uint32_t before = warp_sum((low_key < key ? low_measure : 0) + (high_key < key ? high_measure : 0));
    if (before <= threshold && threshold - before < measures[i] && lane_index() == 0)
      cut = row.cut_after(key);
  }
  __syncthreads();
  return cut;
}

}  // namespace gatherops::sampling
