// Chooses top-k's kernels: for the most part, select the best k in input order and then sort those.
#include "common/divisor.h"
#include "common/launch.cuh"
#include "common/paths.h"
#include "top_k/kernels.h"

namespace gatherops {
namespace {

using namespace selection;

constexpr int kThreads = 256;
// The largest k for the warp kernel: in general, where most of a row is kept, and with few rows.
constexpr int kMaxWarpK = 64;
constexpr int kMaxWarpKMostKept = 16;
constexpr int kMaxWarpKFewRows = 8;
constexpr int kFewRowsPerMultiprocessor = 8;
constexpr int64_t kFewKeys = 12288;  // on one multiprocessor: quicker to select from than to launch again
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

int64_t rows_per_multiprocessor(const TopK& p) { return ceil_div(p.rows, multiprocessors()); }

// The merge takes k steps, one after the other. Only many rows hide that, and a sort soon overtakes it.
bool suits_warps(const TopK& p) {
  const bool has_few_rows = rows_per_multiprocessor(p) <= kFewRowsPerMultiprocessor;
  return p.n <= kMaxWarpRow && p.k <= (has_few_rows           ? kMaxWarpKFewRows
                                       : keeps_most(p.n, p.k) ? kMaxWarpKMostKept
                                                              : kMaxWarpK);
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

// The second selection reuses the scratch of the apex.
void select_through_grid(const TopK& p, const Selected& out, Workspace scratch, Stream stream) {
  const Pyramid pyramid = pyramid_for_grid(p.n, p.k);
  if (!take_path("top_k.grid_pyramid", pyramid.levels > 1)) {
    take_path("top_k.grid");
    return select_in_grid(p, {p.x, p.n}, nullptr, out, scratch, stream);
  }
  const Selected chunks{nullptr, scratch.take<int32_t>(p.rows * p.k), false};
  Workspace after_apex = scratch;
  const Levels levels = build(p, pyramid, after_apex, stream), apex{{levels.apex()}, 1};
  if (fits_block(p, apex)) {
    select_in_blocks(p, apex, chunks, stream);
  } else {
    select_in_grid(p, levels.apex(), nullptr, chunks, after_apex, stream);
  }
  select_in_grid(p, levels.level[0], chunks.indices, out, scratch, stream);
}

void select_through_blocks(const TopK& p, const Selected& out, Workspace scratch, Stream stream) {
  const Pyramid pyramid = pyramid_for_block(p.n, p.k, p.type.bytes);
  const Levels input{{{p.x, p.n}}, 1};
  const bool is_little_work = rows_per_multiprocessor(p) * p.n <= kFewKeys;
  if (pyramid.levels > 1 && (take_path("top_k.block_pyramid", !is_little_work) || !fits_block(p, input))) {
    return select_in_blocks(p, build(p, pyramid, scratch, stream), out, stream);
  }
  take_path("top_k.block");
  select_in_blocks(p, input, out, stream);
}

void top_k_by_selection(const TopK& p, Stream stream) {
  const bool ranks_quickly = p.k <= kMaxRankedK && rows_per_multiprocessor(p) * p.k * p.k <= kFewComparisons;
  if (is_always_ranked(p.n, p.k) || take_path("top_k.rank", ranks_quickly)) {
    return select_through_blocks(p, {p.values, p.indices, true}, p.scratch, stream);
  }
  Workspace scratch = p.scratch;
  const Selected out = take_pairs(p, p.k, scratch);
  if (suits_block(p.n, p.k, p.type.bytes)) {
    select_through_blocks(p, out, scratch, stream);
  } else if (const Levels input{{{p.x, p.n}}, 1}; take_path("top_k.block", fits_block(p, input))) {
    select_in_blocks(p, input, out, stream);
  } else {
    select_through_grid(p, out, scratch, stream);
  }
  sort_rows(p, out.values, p.k, {p.values, p.indices}, scratch, stream);
  const int64_t count = p.rows * p.k;
  launch(look_up_positions, {ceil_div(count, kThreads), kThreads}, stream, out.indices,
         Divisor<uint64_t>(p.k), count, p.indices);
}

}  // namespace

void run(const TopK& p, Stream stream) {
  if (take_path("top_k.warp", suits_warps(p))) return top_k_in_warps(p, stream);
  if (take_path("top_k.sort", keeps_most(p.n, p.k))) return top_k_by_sort(p, stream);
  top_k_by_selection(p, stream);
}

}  // namespace gatherops
