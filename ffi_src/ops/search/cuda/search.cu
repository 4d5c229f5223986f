// Two kernels, in which each thread bisects for a few queries in step. Queries are read once and places are
// written once.
//
// Where an entry has many queries, a block first copies the elements that the first steps can probe into
// shared memory, level by level as in a heap, so that the probes of one step spread over the banks. Only the
// steps below that tree read the table itself.
//
// Otherwise a block takes several whole entries. It copies their tables into shared memory if they are short.
#include "base/cuda/launch.cuh"
#include "base/cuda/map_entry.cuh"
#include "base/paths.h"
#include "ops/search/plan.h"
#include "ops/search/problem.h"

namespace gatherops::searching {
namespace {

template <class Key>
__device__ const Key* entry_of(const Batched& operand, int64_t entry, int64_t length) {
  return reinterpret_cast<const Key*>(operand.data) + map_entry(operand.map, entry) * length;
}

// Where the interval starts that a bisection has after `levels` steps. The bits of `leaf` say, from the top,
// in which steps it went right.
__device__ uint32_t start_of_leaf(uint32_t n, uint32_t leaf, int levels) {
  uint32_t low = 0, high = n;
  for (uint32_t bit = 1u << levels >> 1; bit; bit >>= 1) {
    const uint32_t middle = (low + high) / 2;
    low = leaf & bit ? middle : low;
    high = leaf & bit ? high : middle;
  }
  return low;
}

// Node 1 is the first probe, and node i is followed by 2 i or 2 i + 1. Each leaf but the first starts at the
// probe that parts it from the leaf before. The tree has `tree_levels` of the bisection's `levels`.
template <class Key>
__global__ void __launch_bounds__(kTreeThreads, resident_blocks(kTreeThreads, sizeof(Key) == 8 ? 1 : 2))
    search_by_tree(const __grid_constant__ Search p, KeyCodec<Key> codec, int levels, int tree_levels,
                   uint32_t blocks_per_entry) {
  using W = KeyWord<Key>;
  extern __shared__ __align__(16) std::byte shared[];
  const uint32_t leaves = 1u << tree_levels, entry = blockIdx.x / blocks_per_entry;
  W* nodes = reinterpret_cast<W*>(shared);
  uint32_t* starts = reinterpret_cast<uint32_t*>(nodes + leaves);
  const Key* table = entry_of<Key>(p.table, entry, p.n);
  const Key* queries = entry_of<Key>(p.queries, entry, p.m);
  int32_t* places = p.places + entry * p.m;

  // A warp takes kItems * kWarp adjacent queries at a time, and loads them one turn ahead.
  const int64_t stride = int64_t{blocks_per_entry} * blockDim.x * kItems;
  int64_t first =
      (int64_t{blockIdx.x % blocks_per_entry} * blockDim.x + threadIdx.x - lane_index()) * kItems +
      lane_index();
  Key ahead[kItems] = {};
  const auto load_ahead = [&](int64_t from) {
    const int left = clamp(p.m - from, 0, kItems * kWarp);
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (i * kWarp < left) ahead[i] = __ldcs(queries + from + i * kWarp);
    }
  };
  load_ahead(first);

  for (uint32_t leaf = threadIdx.x; leaf < leaves; leaf += blockDim.x) {
    starts[leaf] = start_of_leaf(p.n, leaf, tree_levels);
  }
  if (threadIdx.x == 0) starts[leaves] = p.n;
#pragma unroll 4
  for (uint32_t leaf = threadIdx.x; leaf < leaves; leaf += blockDim.x) {
    nodes[leaf ? (leaves + leaf) >> __ffs(leaf) : 0] = codec.encode(__ldg(table + starts[leaf]));
  }
  __syncthreads();

  for (; first < p.m; first += stride) {
    Bisection<Key> searches[kItems];
    uint32_t offsets[kItems];  // of the nodes, in bytes
#pragma unroll
    for (int i = 0; i < kItems; ++i) searches[i] = {p, codec.encode(ahead[i])}, offsets[i] = sizeof(W);
    load_ahead(first + stride);
#pragma unroll 2
    for (int level = 0; level < tree_levels; ++level) {
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        const W key = *reinterpret_cast<const W*>(shared + offsets[i]);
        offsets[i] *= 2;
        if (key < searches[i].bound) offsets[i] += sizeof(W);
      }
    }
#pragma unroll
    for (int i = 0; i < kItems; ++i) searches[i].high = starts[offsets[i] / sizeof(W) - leaves + 1];
    if (tree_levels < levels) {
#pragma unroll
      for (int i = 0; i < kItems; ++i) searches[i].low = starts[offsets[i] / sizeof(W) - leaves];
#pragma unroll 1
      for (int level = tree_levels; level < levels; ++level) {
        Key probes[kItems];
#pragma unroll
        for (int i = 0; i < kItems; ++i) probes[i] = __ldg(table + searches[i].middle());
#pragma unroll
        for (int i = 0; i < kItems; ++i) searches[i].step(codec.encode(probes[i]));
      }
    }
    const int left = min(p.m - first, int64_t{kItems * kWarp});
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (i * kWarp < left) places[first + i * kWarp] = searches[i].place(p);
    }
  }
}

// A block takes `entries` entries, or one of the `tiles` of a single entry. With kStaged, each entry has a
// table of its own.
template <class Key, bool kStaged>
__global__ void __launch_bounds__(kEntryThreads)
    search_by_entries(const __grid_constant__ Search p, KeyCodec<Key> codec, int levels, uint32_t entries,
                      uint32_t tiles, Divisor<uint32_t> width) {
  extern __shared__ __align__(16) std::byte shared[];
  Key* staged = reinterpret_cast<Key*>(shared);
  const int64_t first_entry = int64_t{blockIdx.x / tiles} * entries;
  const int64_t first_query = int64_t{blockIdx.x % tiles} * kEntryTile;
  const uint32_t own_entries = min(int64_t{entries}, p.batch - first_entry), n = p.n;
  const uint32_t count = min(own_entries * p.m - first_query, int64_t{kEntryTile});

  Key queries[kItems];
  const Key* tables[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const uint32_t item = min(threadIdx.x + i * kEntryThreads, count - 1), entry = width.quotient(item);
    queries[i] = entry_of<Key>(p.queries, first_entry + entry, p.m)[first_query + width.remainder(item)];
    tables[i] = kStaged ? staged + entry * n : entry_of<Key>(p.table, first_entry + entry, n);
  }
  if constexpr (kStaged) {
    const Key* from = reinterpret_cast<const Key*>(p.table.data) + first_entry * n;
    const uint32_t last = own_entries * n - 1;
    for (uint32_t first = threadIdx.x; first <= last; first += kEntryTile) {
      Key elements[kItems];
#pragma unroll
      for (int i = 0; i < kItems; ++i) elements[i] = __ldg(from + min(first + i * kEntryThreads, last));
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        if (first + i * kEntryThreads <= last) staged[first + i * kEntryThreads] = codec.encode(elements[i]);
      }
    }
    __syncthreads();
  }

  Bisection<Key> searches[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) searches[i] = {p, codec.encode(queries[i])};
#pragma unroll 1
  for (int level = 0; level < levels; ++level) {
    Key probes[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) probes[i] = tables[i][searches[i].middle()];
#pragma unroll
    for (int i = 0; i < kItems; ++i) searches[i].step(kStaged ? probes[i] : codec.encode(probes[i]));
  }
  int32_t* places = p.places + first_entry * p.m + first_query;
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const uint32_t item = threadIdx.x + i * kEntryThreads;
    if (item < count) places[item] = searches[i].place(p);
  }
}

template <class Key>
void launch_tree(const Search& p, Stream stream) {
  const auto kernel = search_by_tree<Key>;
  // Few queries go to small blocks, which reach more multiprocessors.
  const int64_t share = ceil_div(p.batch * p.m, multiprocessors() * kItems);
  const int threads = round_up(clamp(std::min(share, p.m / kItems), kEntryThreads, kTreeThreads), kWarp);
  const int64_t resident = multiprocessors() * 2 * (kTreeThreads / threads);
  const int64_t blocks = clamp(resident / p.batch, 1, ceil_div(p.m, threads * kItems));
  // A level saves each of the block's queries one probe of the table, and costs one for each of its nodes.
  int tree_levels = std::min({p.levels(), kMaxTreeLevels, int(std::bit_width<uint64_t>(p.m / blocks)) - 1});
  const auto bytes = [&] {
    return ((sizeof(KeyWord<Key>) + sizeof(uint32_t)) << tree_levels) + sizeof(uint32_t);
  };
  while (bytes() > max_shared_bytes()) --tree_levels;
  launch(kernel, {p.batch * blocks, threads, int64_t(bytes())}, stream, p, KeyCodec<Key>(p.type, false),
         p.levels(), tree_levels, uint32_t(blocks));
}

template <class Key>
void launch_entries(const Search& p, Stream stream) {
  const int64_t width = std::min<int64_t>(p.m, kEntryTile), tiles = ceil_div(p.m, kEntryTile);
  const int64_t entries = std::min(kEntryTile / width, p.batch), table_bytes = entries * p.n * sizeof(Key);
  const bool stages =
      take_path("search.staged_tables", p.table.map.is_identity() && table_bytes <= kMaxStagedBytes &&
                                            p.n <= kMaxStagedPerQuery * width);
  if (!stages) note_path("search.tables_in_place");
  launch(stages ? search_by_entries<Key, true> : search_by_entries<Key, false>,
         {ceil_div(p.batch, entries) * tiles, kEntryThreads, stages ? table_bytes : 0}, stream, p,
         KeyCodec<Key>(p.type, false), p.levels(), uint32_t(entries), uint32_t(tiles),
         Divisor<uint32_t>(width));
}

}  // namespace
}  // namespace gatherops::searching

namespace gatherops {

void run(const Search& p, Stream stream) {
  using namespace searching;
  with_word(p.type.bytes, [&]<class Key>(Key) {
    if (take_path("search.tree", p.m >= kLeastTreeQueries)) return launch_tree<Key>(p, stream);
    launch_entries<Key>(p, stream);
  });
}

}  // namespace gatherops
