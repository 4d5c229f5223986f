// Finds the bucket of each element of a tile, in an implicit search tree of the splitters (Sanders and
// Winkel, 2004), and counts the buckets.
#pragma once

#include "base/divisor.h"
#include "engines/rank/cuda/block_sort.cuh"
#include "engines/rank/cuda/instructions.cuh"
#include "ops/sort/cuda/sample_sort/steps.h"

namespace gatherops::sorting {

using TileSorter = BlockSort<SamplePlan::kItems>;
constexpr int kBatch = 8;  // items that descend the tree together

// A thread's places in a tile of which `filled` hold elements. The rest are padding.
struct OwnPlaces {
  int warp;
  uint32_t first;  // further items are kWarp apart
  uint32_t filled;

  // The shuffle tells the compiler that what follows from `warp` is the same in all lanes.
  __device__ explicit OwnPlaces(uint32_t filled)
      : warp(__shfl_sync(kAllLanes, threadIdx.x / kWarp, 0)),
        first(warp * TileSorter::kWarpItems + threadIdx.x % kWarp),
        filled(filled) {}

  // Calls f(item) for the items that are not padding. The empty asm makes the compiler compare anew in every
  // use, which is cheaper than keeping sixteen results in registers.
  template <class F>
  __device__ __forceinline__ void for_each_filled(F f) const {
    int left = filled - first;
    asm volatile("" : "+r"(left));
#pragma unroll
    for (int i = 0; i < SamplePlan::kItems; ++i) {
      if (i * kWarp < left) f(i);
    }
  }

  // Pads with a word that is neither a zero nor a NaN, since those would send the tile down a slower path.
  template <class Word>
  __device__ __forceinline__ void load(const Word* tile, Word (&words)[SamplePlan::kItems]) const {
#pragma unroll
    for (Word& padding : words) padding = Word{1} << (8 * sizeof(Word) - 2);
    const Word* const from = opaque(tile + first);
    for_each_filled([&](int i) { words[i] = from[i * kWarp]; });
  }

  // Padding has a bucket of its own, `last`, behind the others.
  __device__ __forceinline__ void set_padding(uint32_t (&buckets)[SamplePlan::kItems], uint32_t last) const {
    if (filled == blockDim.x * SamplePlan::kItems) return;
#pragma unroll
    for (int i = 0; i < SamplePlan::kItems; ++i) buckets[i] = first + i * kWarp < filled ? buckets[i] : last;
  }
};

// The tile of this block, in rows that are not split.
__device__ __forceinline__ Tile tile_of_row(const SamplePlan& plan, Divisor<uint32_t> tiles) {
  const uint32_t row = tiles.quotient(blockIdx.x), start = tiles.remainder(blockIdx.x) * plan.tile_size();
  return {row * plan.n + start, row, start, min(uint32_t(plan.n) - start, plan.tile_size())};
}

// The sorter's arrays, as offsets in shared memory, which starts with the tile's elements.
struct SorterLayout {
  int exchange, counters, end;

  explicit SorterLayout(const SamplePlan& plan)
      : exchange(plan.tile_size() * plan.key_bytes),
        counters(exchange + plan.tile_threads / kWarp * TileSorter::kExchangeBytes),
        end(counters + (plan.tile_threads / kWarp + 1) * TileSorter::kCounterBytes) {}
};

struct alignas(16) Splitter {
  uint64_t key;
  int position;  // in the tile
};

// The classifier's arrays, as offsets in shared memory from `starts` to `end`.
struct ClassifierLayout {
  int starts, tree, inside, end;
  int depth;
  uint32_t share;  // of the counters, for a thread; an odd number spreads the threads over the banks

  ClassifierLayout(const SamplePlan& plan, int first)
      : starts(first),
        tree(starts + round_up((plan.buckets + 1) * sizeof(uint32_t), 16)),
        inside(tree + round_up(plan.key_bytes << plan.tree_depth(), 16)),
        end(inside + plan.most_splitters_in_tile() * sizeof(Splitter)),
        depth(plan.tree_depth()),
        share(ceil_div(plan.buckets + 1, plan.tile_threads) | 1) {}
};

// The splitters as one tile sees them. Elements compare by key and then by position, but nearly every
// splitter comes from outside the tile, and so compares in the same way with all the tile's elements that
// have its key. The tree holds the key of a splitter from a later tile as it is, and that of one from an
// earlier tile less one. So the search compares keys alone. Only the few splitters from inside the tile need
// their positions.
template <class Key>
struct Classifier {
  struct Counts {
    uint32_t inside;     // splitters in the tile
    uint32_t below_all;  // splitters from earlier tiles whose key is 0, and so cannot be made less
  };

  uint32_t* starts;  // for each bucket and the padding: zero, then its size, then the start of its run
  Key* tree;         // from node 1 on, level by level; larger keys go right
  Splitter* inside;
  Counts& counts;
  int depth;

  __device__ Classifier(std::byte* shared, const ClassifierLayout& layout, Counts& counts)
      : starts(reinterpret_cast<uint32_t*>(shared + layout.starts)),
        tree(reinterpret_cast<Key*>(shared + layout.tree)),
        inside(reinterpret_cast<Splitter*>(shared + layout.inside)),
        counts(counts),
        depth(layout.depth) {}

  // The whole block calls it, and a barrier must follow.
  __device__ __forceinline__ void build(const SamplePlan& plan, const SampleArrays& arrays, Tile tile) const {
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i <= plan.buckets; i += blockDim.x) starts[i] = 0;
    const uint32_t splitters = plan.buckets - 1;
    const Key* const keys = static_cast<const Key*>(arrays.splitter_keys) + int64_t{tile.part} * splitters;
    const uint32_t* const positions = arrays.splitter_positions + int64_t{tile.part} * splitters;
    Key next_key;
    uint32_t next_position;
    const auto load = [&](uint32_t i) {
      next_key = i < splitters ? keys[i] : ~Key{0};
      next_position = i < splitters ? positions[i] : ~0u;
    };
    load(threadIdx.x);
    if (threadIdx.x == 0) counts = {};
    __syncthreads();
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i + 1 < 1u << depth; i += blockDim.x) {
      const Key key = next_key;
      const uint32_t position = next_position;
      load(i + blockDim.x);
      const bool is_before = position < tile.start;
      tree[((1u << depth) + i + 1) >> __ffs(i + 1)] = key - (is_before && key > 0);
      if (is_before && key == 0) atomicAdd(&counts.below_all, 1);
      if (position - tile.start < tile.filled)
        inside[atomicAdd(&counts.inside, 1)] = {key, int(position - tile.start)};
    }
  }

  // Finds the bucket of each key. Key i lies at position `first + i * kWarp` of the tile.
  __device__ __forceinline__ void classify(const Key (&keys)[kBatch], int first, uint32_t* buckets) const {
    // Nodes are addresses in shared memory, which spares an addition in each step.
    const uint32_t base = __cvta_generic_to_shared(tree);
    const Key root = tree[1];
    uint32_t nodes[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      add_if_less<sizeof(Key)>(nodes[i] = base + 2 * sizeof(Key), root, keys[i]);
#pragma unroll 1
    for (int level = 1; level < depth; ++level) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const Key splitter = *static_cast<const Key*>(__cvta_shared_to_generic(nodes[i]));
        add_if_less<sizeof(Key)>(nodes[i] = 2 * nodes[i] - base, splitter, keys[i]);
      }
    }
    const uint32_t first_leaf = base / sizeof(Key) + (1u << depth);
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      buckets[i] = max(nodes[i] / uint32_t{sizeof(Key)} - first_leaf, counts.below_all);
#pragma unroll 1
    for (uint32_t j = 0; j < counts.inside; ++j) {
      const Key key = inside[j].key;
      const int ahead = inside[j].position - first;
      bool is_tied = false;
#pragma unroll
      for (Key own : keys) is_tied |= own == key;
      if (!__any_sync(kAllLanes, is_tied && ahead < kBatch * kWarp)) continue;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) buckets[i] += keys[i] == key && ahead <= i * kWarp;
    }
  }

  // Turns the sizes into the starts of the runs, and calls store(bucket, start). It begins with a barrier,
  // and one must follow before `starts` is read.
  template <class Store>
  __device__ __forceinline__ void scan(const SamplePlan& plan, uint32_t share, Store store) const {
    __syncthreads();
    const uint32_t first = threadIdx.x * share, end = min(first + share, plan.buckets + 1);
    uint32_t sum = 0;
#pragma unroll 1
    for (uint32_t i = first; i < end; ++i) sum += starts[i];
    sum = block_scan(sum).before;
#pragma unroll 1
    for (uint32_t i = first; i < end; ++i) {
      const uint32_t own = starts[i];
      store(i, starts[i] = sum);
      sum += own;
    }
  }
};

}  // namespace gatherops::sorting
