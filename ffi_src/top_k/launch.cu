// Chooses top-k's kernels: for the most part, select the best k in input order and then sort those.
#include "common/divisor.h"
#include "common/launch.cuh"
#include "common/paths.h"
#include "top_k/kernels.h"

namespace gatherops {
namespace {

using namespace selection;

constexpr int kThreads = 256;
constexpr int kMaxQuickWarpK = 16;  // the merge is serial in k, which only many rows can hide
constexpr int kFewRowsPerMultiprocessor = 8;
constexpr int64_t kFewKeys = 8192;  // on one multiprocessor: quicker to select from than to launch again
constexpr int64_t kFewComparisons = 1 << 17;  // likewise, for ranking

template <class Key>
__global__ void copy_prefixes(const Key* sorted_values, const int32_t* sorted_indices, int64_t n,
                              Divisor<uint64_t> k, int64_t count, Key* values, int32_t* indices) {
  const int64_t to = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (to >= count) return;
  const int64_t from = to + k.quotient(to) * (n - k.value());
  values[to] = sorted_values[from];
  indices[to] = sorted_indices[from];
}

// Turns places among the selected into positions in the row.
__global__ void look_up_positions(const int32_t* positions, Divisor<uint64_t> k, int64_t count,
                                  int32_t* indices) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i < count) indices[i] = positions[k.quotient(i) * k.value() + indices[i]];
}

Selected take_pairs(const TopK& p, int64_t per_row, Workspace& scratch) {
  return {scratch.take<std::byte>(p.rows * per_row * p.type.bytes), scratch.take<int32_t>(p.rows * per_row),
          false};
}

void sort_rows(const TopK& p, const void* x, int64_t n, const Selected& out, Workspace scratch,
               Stream stream) {
  run(Sort{p.rows, n, 1, p.type, p.largest, x, out.values, out.indices, scratch}, stream);
}

void top_k_by_sort(const TopK& p, Stream stream) {
  Workspace scratch = p.scratch;
  if (p.k == p.n) return sort_rows(p, p.x, p.n, {p.values, p.indices}, scratch, stream);
  const Selected sorted = take_pairs(p, p.n, scratch);
  sort_rows(p, p.x, p.n, sorted, scratch, stream);
  const int64_t count = p.rows * p.k;
  with_word(p.type.bytes, [&]<class Key>(Key) {
    launch(copy_prefixes<Key>, {ceil_div(count, kThreads), kThreads}, stream,
           static_cast<const Key*>(sorted.values), sorted.indices, p.n, Divisor<uint64_t>(p.k), count,
           static_cast<Key*>(p.values), p.indices);
  });
}

Levels build(const TopK& p, const Pyramid& pyramid, Workspace& scratch, Stream stream) {
  Levels levels{{{p.x, p.n, pyramid.chunk_shift[0]}}, pyramid.levels};
  for (int i = 1; i < pyramid.levels; ++i) {
    void* bests = scratch.take<std::byte>(p.rows * pyramid.n[i] * p.type.bytes);
    find_chunk_bests(p, levels.level[i - 1], bests, pyramid.n[i], stream);
    levels.level[i] = {bests, pyramid.n[i], pyramid.chunk_shift[i]};
  }
  return levels;
}

void select_through_grid(const TopK& p, const Selected& out, Workspace scratch, Stream stream) {
  const Pyramid pyramid = pyramid_for_grid(p.n, p.k, p.type.bytes);
  if (!take_path("top_k.grid_pyramid", pyramid.levels > 1)) {
    take_path("top_k.grid");
    return select_in_grid(p, {p.x, p.n}, nullptr, out, scratch, stream);
  }
  const Levels levels = build(p, pyramid, scratch, stream), apex{{levels.apex()}, 1};
  const Selected chunks{nullptr, scratch.take<int32_t>(p.rows * p.k), false};
  if (fits_block(p, apex)) {
    select_in_blocks(p, apex, chunks, stream);
  } else {
    select_in_grid(p, levels.apex(), nullptr, chunks, scratch, stream);
  }
  select_in_grid(p, levels.level[0], chunks.indices, out, scratch, stream);
}

void top_k_by_selection(const TopK& p, int64_t rows_per_multiprocessor, Stream stream) {
  const Pyramid pyramid = pyramid_for_block(p.n, p.k, p.type.bytes);
  const Levels input{{{p.x, p.n}}, 1};
  const bool descends =
      take_path("top_k.block_pyramid", pyramid.levels > 1 && rows_per_multiprocessor * p.n > kFewKeys);
  // Rows that always fit a block get no scratch for the grid.
  const bool must_use_block = with_skew(p.n) <= block_capacity(p.type.bytes);
  const bool in_blocks = descends || take_path("top_k.block", fits_block(p, input)) || must_use_block;
  const bool ranks_quickly = p.k <= kMaxRankedK && rows_per_multiprocessor * p.k * p.k <= kFewComparisons;
  const bool ranked = in_blocks && (p.k <= kAlwaysRankedK || take_path("top_k.rank", ranks_quickly));

  Workspace after_result = p.scratch;
  const Selected out = ranked ? Selected{p.values, p.indices, true} : take_pairs(p, p.k, after_result);
  Workspace scratch = after_result;
  if (in_blocks) {
    select_in_blocks(p, descends ? build(p, pyramid, scratch, stream) : input, out, stream);
  } else {
    select_through_grid(p, out, scratch, stream);
  }
  if (ranked) return;
  sort_rows(p, out.values, p.k, {p.values, p.indices}, after_result, stream);
  const int64_t count = p.rows * p.k;
  launch(look_up_positions, {ceil_div(count, kThreads), kThreads}, stream, out.indices,
         Divisor<uint64_t>(p.k), count, p.indices);
}

}  // namespace

void run(const TopK& p, Stream stream) {
  const int64_t rows_per_multiprocessor = ceil_div(p.rows, multiprocessors());
  const int max_warp_k = rows_per_multiprocessor > kFewRowsPerMultiprocessor ? kMaxWarpK : kMaxQuickWarpK;
  if (take_path("top_k.warp", p.n <= kMaxWarpRow && p.k <= max_warp_k)) return top_k_in_warps(p, stream);
  if (take_path("top_k.sort", keeps_most(p.n, p.k))) return top_k_by_sort(p, stream);
  top_k_by_selection(p, rows_per_multiprocessor, stream);
}

}  // namespace gatherops
