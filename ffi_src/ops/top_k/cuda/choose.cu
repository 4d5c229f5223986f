// Chooses the fastest plan that fits the scratch. Most plans select the best k in input order and then sort
// them.
#include "base/cuda/launch.cuh"
#include "base/divisor.h"
#include "base/paths.h"
#include "ops/top_k/cuda/kernels.h"

namespace gatherops {
namespace {

using namespace topk;

constexpr int kThreads = 256;
// The largest k for the warp kernel: in general, where most of a row is kept, and with few rows.
constexpr int kMaxWarpK = 64;
constexpr int kMaxWarpKMostKept = 16;
constexpr int kMaxWarpKFewRows = 8;
constexpr int kFewRowsPerMultiprocessor = 8;
constexpr int64_t kFewKeys = 12288;  // on one multiprocessor: quicker to select from than to launch again
constexpr int64_t kFewComparisons = 1 << 17;  // likewise, for ranking
constexpr int64_t kGridLaunchKeys = 24576;    // what one block streams through while the grid's passes launch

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
  return p.n <= kMaxWarpRow && p.k < p.n &&
         p.k <= (has_few_rows           ? kMaxWarpKFewRows
                 : keeps_most(p.n, p.k) ? kMaxWarpKMostKept
                                        : kMaxWarpK);
}

Plan choose_plan(const TopK& p) {
  const auto fits = [&](const Plan& plan) { return plan.bytes() <= p.scratch.bytes_left(); };
  const Plan flat = Plan::frugal(p.rows, p.k, p.type.bytes, Pyramid(p.n)),
             by_sort = flat.with(Method::kSortRows);
  if (take_path("top_k.sort", keeps_most(p.n, p.k) && fits(by_sort)) || p.k == p.n) return by_sort;

  const Plan layered = Plan::frugal(p.rows, p.k, p.type.bytes, best_pyramid(p.n, p.k, p.type.bytes));
  const bool pays = layered.pyramid.levels > 1 && rows_per_multiprocessor(p) * p.n > kFewKeys;
  const Plan frugal = take_path("top_k.pyramid", pays && fits(layered)) ? layered : flat;

  const bool ranks_quickly = rows_per_multiprocessor(p) * p.k * p.k <= kFewComparisons;
  if (frugal.method == Method::kRankInBlock &&
      (is_always_ranked(p.n, p.k) || take_path("top_k.rank", ranks_quickly))) {
    return frugal;
  }
  for (Method method : kUnrankedMethods) {
    if (fits(frugal.with(method))) return frugal.with(method);
  }
  return frugal;
}

// A block for each row is quicker unless it leaves much of the GPU idle. The grid takes half as long again
// for each key, and has its launches to pay for.
bool prefers_streams(const TopK& p, int64_t keys) {
  const int64_t shared_evenly = p.rows * keys / multiprocessors();
  return rows_per_multiprocessor(p) * keys <= shared_evenly + shared_evenly / 2 + kGridLaunchKeys;
}

void select_in_passes(const TopK& p, const Candidates& candidates, const Selected& out, Workspace scratch,
                      Stream stream) {
  const int64_t slots = candidates.slots(p);
  const bool fits_grid = scratch.fits([&](Workspace& w) { carve_grid(p.rows, slots, p.type.bytes, w); });
  if (take_path("top_k.stream", prefers_streams(p, slots)) || !fits_grid) {
    return select_in_streams(p, candidates, out, stream);
  }
  note_path("top_k.grid");
  select_in_grid(p, candidates, out, scratch, stream);
}

void select_best(const TopK& p, const Pyramid& pyramid, const Arrays& arrays, const Selected& out,
                 Stream stream) {
  Levels levels{{{p.x, p.n, pyramid.chunk_shift[0]}}, pyramid.levels};
  for (int i = 1; i < pyramid.levels; ++i) {
    find_chunk_bests(levels.level[i - 1], p.rows, p.type, p.largest, arrays.bests[i], pyramid.n[i], stream);
    levels.level[i] = {arrays.bests[i], pyramid.n[i], pyramid.chunk_shift[i]};
  }
  // Only a block ranks its results or descends several levels, so then the path cannot be turned off.
  const bool needs_block = (out.ranked || levels.count > 1) && pyramid.suits_block(p.k, p.type.bytes);
  if (take_path("top_k.block", fits_block(p, levels)) || needs_block) {
    return select_in_blocks(p, levels, out, stream);
  }
  if (levels.count == 1) return select_in_passes(p, {levels.top()}, out, arrays.beside_values, stream);

  // Each of the two selections is a stage of its own, and the chosen chunks wait in the result.
  note_path("top_k.stages");
  const Selected chunks{nullptr, p.indices, false};
  if (const Levels top{{levels.top()}, 1}; fits_block(p, top)) {
    select_in_blocks(p, top, chunks, stream);
  } else {
    select_in_passes(p, {levels.top()}, chunks, arrays.beside_levels, stream);
  }
  select_in_passes(p, {levels.level[0], chunks.indices}, out, arrays.beside_values, stream);
}

// Sorts rows of n keys into the results.
Sort sort_of(const TopK& p, int64_t n, const void* x, const Arrays& arrays) {
  return {p.rows,
          n,
          1,
          p.type,
          p.largest,
          x,
          p.values,
          p.indices,
          arrays.beside_values,
          /*has_few_digits=*/p.type.is_int32()};
}

void top_k_by_sort(const TopK& p, const Arrays& arrays, Stream stream) {
  Sort sort = sort_of(p, p.n, p.x, arrays);
  if (p.k == p.n) return run(sort, stream);
  sort.values = arrays.values;
  sort.indices = arrays.positions;
  run(sort, stream);
  const int64_t count = p.rows * p.k;
  with_word(p.type.bytes, [&]<class Key>(Key) {
    launch(copy_prefixes<Key>, {ceil_div(count, kThreads), kThreads}, stream,
           static_cast<const Key*>(arrays.values), arrays.positions, p.n, Divisor<uint64_t>(p.k), count,
           static_cast<Key*>(p.values), p.indices);
  });
}

}  // namespace

void run(const TopK& p, Stream stream) {
  if (take_path("top_k.warp", suits_warps(p))) return top_k_in_warps(p, stream);
  const Plan plan = choose_plan(p);
  const Arrays arrays = plan.carve(p.scratch);
  if (plan.method == Method::kSortRows) return top_k_by_sort(p, arrays, stream);
  if (plan.method == Method::kRankInBlock)
    return select_best(p, plan.pyramid, arrays, {p.values, p.indices, true}, stream);

  if (take_path("top_k.sort_selected", p.k > kMaxRankedK && fits_sort_selected(p))) {
    int32_t* const selected = plan.method == Method::kSelectIntoResult ? p.indices : arrays.positions;
    select_best(p, plan.pyramid, arrays, {nullptr, selected, false}, stream);
    return sort_selected(p, selected, stream);
  }
  const int64_t count = p.rows * p.k;
  if (plan.method == Method::kSelectIntoResult) {
    note_path("top_k.into_result");
    select_best(p, plan.pyramid, arrays, {arrays.values, p.indices, false}, stream);
    check(cudaMemcpyAsync(arrays.positions, p.indices, count * sizeof(int32_t), cudaMemcpyDeviceToDevice,
                          stream));
  } else {
    select_best(p, plan.pyramid, arrays, {arrays.values, arrays.positions, false}, stream);
  }
  run(sort_of(p, p.k, arrays.values, arrays), stream);
  launch(look_up_positions, {ceil_div(count, kThreads), kThreads}, stream, arrays.positions,
         Divisor<uint64_t>(p.k), count, p.indices);
}

}  // namespace gatherops
