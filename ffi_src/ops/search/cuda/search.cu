// Two kernels, in which each thread bisects for a few queries in step. Queries are read once and places are
// written once.
//
// Where there are many queries for each table, a block first copies the elements that the first steps can
// probe into shared memory, level by level as in a heap, so that the probes of one step spread over the
// banks. Only the steps below that tree read the table itself.
//
// Otherwise a block takes several whole entries. It copies their tables into shared memory if they are short.
#include "base/cuda/launch.cuh"
#include "base/cuda/map_entry.cuh"
#include "base/paths.h"
#include "engines/lookup/cuda/query_stream.cuh"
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

// Runs `levels` more steps of each search on the table itself, for kTogether searches at a time.
template <int kTogether, class Key, int kCount>
__device__ __forceinline__ void probe_table(Bisection<Key> (&searches)[kCount], const Key* table,
                                            const KeyCodec<Key>& codec, int levels) {
#pragma unroll
  for (int first = 0; first < kCount; first += kTogether) {
#pragma unroll 1
    for (int level = 0; level < levels; ++level) {
      Key probes[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) probes[i] = __ldg(table + searches[first + i].middle());
#pragma unroll
      for (int i = 0; i < kTogether; ++i) searches[first + i].step(codec.encode(probes[i]));
    }
  }
}

// Node 1 is the first probe, and node i is followed by 2 i or 2 i + 1. Each leaf but the first starts at the
// probe that parts it from the leaf before. The tree has `tree_levels` of the bisection's `levels`.
template <class Key>
__global__ void __launch_bounds__(QuerySpans::kMostThreads, 1)
    search_by_tree(const __grid_constant__ Search p, KeyCodec<Key> codec, int levels, int tree_levels,
                   QuerySpans spans) {
  using W = KeyWord<Key>;
  extern __shared__ __align__(16) std::byte shared[];
  const uint32_t leaves = 1u << tree_levels;
  W* nodes = reinterpret_cast<W*>(shared);
  uint32_t* starts = reinterpret_cast<uint32_t*>(nodes + leaves);
  QueryStream<Key, int32_t> stream(spans, p.queries, p.places);
  const Key* table = entry_of<Key>(p.table, spans.entry(), p.n);
  asm volatile("" : "+l"(table));  // or the compiler works it out again for each probe

  for (uint32_t leaf = threadIdx.x; leaf < leaves; leaf += blockDim.x) {
    starts[leaf] = start_of_leaf(p.n, leaf, tree_levels);
  }
  if (threadIdx.x == 0) starts[leaves] = p.n;
#pragma unroll 4
  for (uint32_t leaf = threadIdx.x; leaf < leaves; leaf += blockDim.x) {
    nodes[leaf ? (leaves + leaf) >> __ffs(leaf) : 0] = codec.encode(__ldg(table + starts[leaf]));
  }
  __syncthreads();

  // A search holds its node's address, which saves an instruction in each step.
  const uint32_t base = __cvta_generic_to_shared(nodes), to_left = -base, to_right = sizeof(W) - base;
  stream.run([&]<int kCount>(const Key(&queries)[kCount], int32_t* places) {
    Bisection<Key> searches[kCount];
    uint32_t addresses[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      searches[i] = {p, codec.encode(queries[i])}, addresses[i] = base + sizeof(W);
#pragma unroll 1
    for (int level = 0; level < tree_levels; ++level) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const W key = *static_cast<const W*>(__cvta_shared_to_generic(addresses[i]));
        addresses[i] = 2 * addresses[i] + (key < searches[i].bound ? to_right : to_left);
      }
    }
    const auto interval = [&](int i) { return starts + ((addresses[i] - base) / sizeof(W) - leaves); };
#pragma unroll
    for (int i = 0; i < kCount; ++i) searches[i].high = interval(i)[1];
    if (tree_levels < levels) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) searches[i].low = interval(i)[0];
      // Scattered searches go on one at a time, so that the last probes of each find their sector still in
      // L1. Sorted queries share their sectors, and gain more from overlapping their loads.
      int are_close;
      __match_all_sync(__activemask(), addresses[0], &are_close);
      are_close ? probe_table<4>(searches, table, codec, levels - tree_levels)
                : probe_table<1>(searches, table, codec, levels - tree_levels);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) places[i] = searches[i].place(p);
  });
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
  // Few queries go to small blocks, which reach more multiprocessors.
  const int64_t share = std::min(p.m, ceil_div(p.batch * p.m, multiprocessors()));
  const int threads =
      clamp(std::bit_ceil<uint64_t>(share / kTurnQueries<Key>), kLeastTreeThreads, QuerySpans::kMostThreads);
  const QuerySpans spans(p.batch, p.m, threads, kTurnQueries<Key>);
  // A level saves each of the block's queries one probe of the table, and costs one for each of its nodes.
  int tree_levels = std::min({p.levels(), kMaxTreeLevels, int(std::bit_width(spans.length)) - 1});
  const auto bytes = [&]() -> int64_t {
    return ((sizeof(KeyWord<Key>) + sizeof(uint32_t)) << tree_levels) + sizeof(uint32_t);
  };
  while (bytes() > max_shared_bytes()) --tree_levels;
  launch(search_by_tree<Key>, {p.batch * spans.count, threads, bytes()}, stream, p,
         KeyCodec<Key>(p.type, false), p.levels(), tree_levels, spans);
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
    if (take_path("search.tree", tree_pays(p.batch, p.n, p.m))) return launch_tree<Key>(p, stream);
    launch_entries<Key>(p, stream);
  });
}

}  // namespace gatherops
