// The second step of a sample sort: each block orders one tile by bucket, and writes it to the same place in
// scratch, with the start of each bucket's run. So the input is read once and written once, both in order,
// and no block needs another's counts (Dehne and Zaboli, 2012).
//
// An element finds its bucket in an implicit search tree of the splitters (Sanders and Winkel, 2004). A radix
// sort of the buckets' numbers keeps the tile stable. Where no result could tell, atomics take its place.
#include "base/divisor.h"
#include "engines/rank/cuda/block_sort.cuh"
#include "engines/rank/cuda/instructions.cuh"
#include "ops/sort/cuda/sample_sort.h"

namespace gatherops::sorting {
namespace {

constexpr int kItems = SamplePlan::kItems;
constexpr int kBatch = 8;  // items that descend the tree together
using Sorter = BlockSort<kItems>;

struct alignas(16) Splitter {
  uint64_t key;
  int position;  // in the tile
};

// Offsets in shared memory, which starts with the tile's elements.
struct Layout {
  int exchange, counters, starts, tree, inside, bytes;

  explicit Layout(const SamplePlan& plan) {
    const int warps = plan.tile_threads / kWarp;
    exchange = plan.tile_size() * plan.key_bytes;
    counters = exchange + warps * Sorter::kExchangeBytes;
    starts = counters + (warps + 1) * Sorter::kCounterBytes;
    tree = starts + round_up((plan.buckets + 1) * sizeof(uint32_t), 16);
    inside = tree + round_up(plan.key_bytes << plan.tree_depth(), 16);
    bytes = inside + (plan.tile_size() / plan.sampling().stride + 2) * sizeof(Splitter);
  }
};

// The splitters as one tile sees them. One that lies before the tile comes before the tile's elements with
// its key, and one that lies behind it comes after them. So the search compares keys alone, and only the few
// splitters inside the tile need positions.
template <class Key>
struct Classifier {
  struct Counts {
    uint32_t inside;     // splitters in the tile
    uint32_t below_all;  // splitters before the tile whose key is 0, which the tree cannot express
  };

  Key* tree;  // from node 1 on, level by level; larger keys go right
  Splitter* inside;
  Counts& counts;
  int depth;

  // It ends without a barrier, and holds one.
  __device__ __forceinline__ void build(const Key* keys, const uint32_t* positions, uint32_t splitters,
                                        uint32_t tile_start, uint32_t filled) const {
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
      const bool is_before = position < tile_start;
      tree[((1u << depth) + i + 1) >> __ffs(i + 1)] = key - (is_before && key > 0);
      if (is_before && key == 0) atomicAdd(&counts.below_all, 1);
      if (position - tile_start < filled)
        inside[atomicAdd(&counts.inside, 1)] = {key, int(position - tile_start)};
    }
  }

  // Key i lies at position `first + i * kWarp` of the tile.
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
};

// Replaces `count` counters by their exclusive sums. The whole block calls it, and a barrier must follow.
__device__ __forceinline__ void scan_counters(uint32_t* counters, uint32_t count, uint32_t share,
                                              uint16_t* copy) {
  const uint32_t first = threadIdx.x * share, end = min(first + share, count);
  uint32_t sum = 0;
#pragma unroll 1
  for (uint32_t i = first; i < end; ++i) sum += counters[i];
  sum = block_scan(sum).before;
#pragma unroll 1
  for (uint32_t i = first; i < end; ++i) {
    const uint32_t own = counters[i];
    copy[i] = counters[i] = sum;
    sum += own;
  }
}

template <class Key>
__global__ void __launch_bounds__(SamplePlan::kMaxThreads)
    partition_tiles(const Key* x, KeyCodec<Key> codec, SamplePlan plan, SampleArrays arrays,
                    Divisor<uint32_t> tiles, int depth, uint32_t share, Layout layout) {
  extern __shared__ __align__(16) std::byte shared[];
  __shared__ typename Classifier<Key>::Counts counts;
  Key* const elements = reinterpret_cast<Key*>(shared);
  uint32_t* const starts = reinterpret_cast<uint32_t*>(shared + layout.starts);
  const Classifier<Key> classifier{reinterpret_cast<Key*>(shared + layout.tree),
                                   reinterpret_cast<Splitter*>(shared + layout.inside), counts, depth};

  const uint32_t row = tiles.quotient(blockIdx.x),
                 tile_start = tiles.remainder(blockIdx.x) * plan.tile_size();
  const uint32_t filled = min(uint32_t(plan.n) - tile_start, plan.tile_size());
  const int64_t offset = row * plan.n + tile_start;
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  const uint32_t first = warp * Sorter::kWarpItems + threadIdx.x % kWarp;
  // Calls f(item) for the items that are not padding. Each call has comparisons of its own, which are cheaper
  // than keeping their results.
  const auto for_each_filled = [&](auto f) {
    int left = filled - first;
    asm volatile("" : "+r"(left));
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (i * kWarp < left) f(i);
    }
  };
  Key* const own_elements = elements + first;

  Key bits[kItems];
#pragma unroll
  for (Key& padding : bits) padding = Key{1} << (8 * sizeof(Key) - 2);  // neither a zero nor a NaN
  const Key* const from = opaque(x + offset + first);
  for_each_filled([&](int i) { bits[i] = from[i * kWarp]; });
#pragma unroll 1
  for (uint32_t i = threadIdx.x; i <= plan.buckets; i += blockDim.x) starts[i] = 0;
  const uint32_t splitters = plan.buckets - 1;
  classifier.build(static_cast<const Key*>(arrays.splitter_keys) + int64_t{row} * splitters,
                   arrays.splitter_positions + int64_t{row} * splitters, splitters, tile_start, filled);
#pragma unroll
  for (int i = 0; i < kItems; ++i) own_elements[i * kWarp] = bits[i];
  __syncthreads();

  uint32_t buckets[kItems];
  bool has_shared_key = false;
#pragma unroll
  for (int batch = 0; batch < kItems; batch += kBatch) {
    Key keys[kBatch];
    encode_all<kBatch, kWarp>(codec, own_elements + batch * kWarp, keys);
    if (!plan.with_indices && codec.is_float()) {
#pragma unroll
      for (Key key : keys) has_shared_key |= codec.is_shared(key);
    }
    classifier.classify(keys, first + batch * kWarp, buckets + batch);
  }
  // Padding has a bucket of its own, behind the others.
  if (filled < plan.tile_size()) {
#pragma unroll
    for (int i = 0; i < kItems; ++i) buckets[i] = first + i * kWarp < filled ? buckets[i] : plan.buckets;
  }
  const auto scan = [&] {
    __syncthreads();
    scan_counters(starts, plan.buckets + 1, share,
                  arrays.run_starts + int64_t{blockIdx.x} * (plan.buckets + 1));
  };

  // The vote tells the compiler that whole warps take the branch.
  if (plan.with_indices || __any_sync(kAllLanes, __syncthreads_or(has_shared_key))) {
#pragma unroll
    for (uint32_t bucket : buckets) atomicAdd(&starts[bucket], 1);
    scan();
    Sorter sorter(plan.tile_size(), warp, blockDim.x / kWarp, shared + layout.exchange,
                  shared + layout.counters);
    sorter.sort_by_own(buckets, plan.bucket_digits());
#pragma unroll
    for (int i = 0; i < kItems; ++i) bits[i] = elements[sorter.index(i)];
    if (plan.with_indices) {
      int16_t* const moves = opaque(arrays.moves + offset + first);
      for_each_filled([&](int i) { moves[i * kWarp] = sorter.index(i) - first - i * kWarp; });
    }
  } else {
    uint32_t places[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) places[i] = atomicAdd(&starts[buckets[i]], 1);
    scan();
#pragma unroll
    for (int i = 0; i < kItems; ++i) bits[i] = own_elements[i * kWarp];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) places[i] += starts[buckets[i]];
#pragma unroll
    for (int i = 0; i < kItems; ++i) elements[places[i]] = bits[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) bits[i] = own_elements[i * kWarp];
  }
  Key* const out = opaque(static_cast<Key*>(arrays.elements) + offset + first);
  for_each_filled([&](int i) { out[i * kWarp] = bits[i]; });
}

}  // namespace

int tile_shared_bytes(const SamplePlan& plan) { return Layout(plan).bytes; }

void partition_into_buckets(const Sort& p, const SamplePlan& plan, const SampleArrays& arrays,
                            Stream stream) {
  const Layout layout(plan);
  // An odd share of the counters spreads the threads over the banks.
  const uint32_t share = ceil_div(plan.buckets + 1, plan.tile_threads) | 1;
  with_wide_word(p.type.bytes, [&]<class Key>(Key) {
    launch(partition_tiles<Key>, {plan.rows * plan.tiles(), plan.tile_threads, layout.bytes}, stream,
           static_cast<const Key*>(p.x), KeyCodec<Key>(p.type, p.descending), plan, arrays,
           Divisor<uint32_t>(plan.tiles()), plan.tree_depth(), share, layout);
  });
}

}  // namespace gatherops::sorting
