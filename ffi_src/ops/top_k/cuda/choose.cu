// Chooses the fastest plan that fits the scratch. Most plans select the best k in input order and then sort
// them.
#include "base/divisor.h"
#include "base/paths.h"
#include "ops/top_k/cuda/kernels.h"

namespace gatherops {
namespace {

using namespace topk;

constexpr int kThreads = 256;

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

Plan choose_plan(const TopK& p) {
  const auto fits = [&](const Plan& plan) { return plan.bytes() <= p.scratch.bytes_left(); };
  const Plan flat = Plan::frugal(p.rows, p.k, p.type.bytes, Pyramid(p.n)),
             by_sort = flat.with(Method::kSortRows);
  if (take_path("top_k.sort", keeps_most(p.n, p.k) && fits(by_sort)) || p.k == p.n) return by_sort;

  const Plan layered = Plan::frugal(p.rows, p.k, p.type.bytes, best_pyramid(p.n, p.k, p.type.bytes));
  const bool pays = layered.pyramid.levels > 1 && load_of(p).repays_pyramid();
  const Plan frugal = take_path("top_k.pyramid", pays && fits(layered)) ? layered : flat;

  const Plan unranked = frugal.with(Method::kSelectAndSort);
  if (frugal.method != Method::kRankInBlock || is_always_ranked(p.n, p.k) || !fits(unranked)) return frugal;
  return take_path("top_k.rank", load_of(p).ranks_quickly()) ? frugal : unranked;
}

void select_in_passes(const TopK& p, const Candidates& candidates, const Selected& out, Workspace scratch,
                      Stream stream) {
  const int64_t slots = candidates.slots(p);
  const bool fits_grid = scratch.fits([&](Workspace& w) { carve_grid(p.rows, slots, p.type.bytes, w); });
  if (take_path("top_k.stream", load_of(p).prefers_streams(slots)) || !fits_grid) {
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
  return {p.rows, n, 1, p.type, p.largest, x, p.values, p.indices, arrays.beside_values};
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
  if (take_path("top_k.warp", load_of(p).suits_warps())) return top_k_in_warps(p, stream);
  const Plan plan = choose_plan(p);
  const Arrays arrays = plan.carve(p.scratch);
  if (plan.method == Method::kSortRows) return top_k_by_sort(p, arrays, stream);
  if (plan.method == Method::kRankInBlock)
    return select_best(p, plan.pyramid, arrays, {p.values, p.indices, true}, stream);

  if (take_path("top_k.sort_selected", p.k > kMaxRankedK && fits_sort_selected(p))) {
    select_best(p, plan.pyramid, arrays, {nullptr, arrays.positions, false}, stream);
    return sort_selected(p, arrays.positions, stream);
  }
  const int64_t count = p.rows * p.k;
  select_best(p, plan.pyramid, arrays, {arrays.values, arrays.positions, false}, stream);
  run(sort_of(p, p.k, arrays.values, arrays), stream);
  launch(look_up_positions, {ceil_div(count, kThreads), kThreads}, stream, arrays.positions,
         Divisor<uint64_t>(p.k), count, p.indices);
}

}  // namespace gatherops
