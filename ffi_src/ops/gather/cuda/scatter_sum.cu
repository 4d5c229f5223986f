// Chooses the kernels of ScatterSum, the gradient of a gather whose ids may repeat. No way uses float
// atomics, so every run gives the same bits. In the order in which they are tried:
//   atomics  Narrow slices are added as integers in shared memory (scatter_atomics.cu).
//   ranges   Each block sorts the ids of some targets, and sums their updates (scatter_ranges.cu).
//   sort     The ids are sorted once, and SegmentSum reads each update once, in that order.
//   groups   The same, but GroupBy orders the ids.
//   lists    Each block links the updates of each of its targets (scatter_lists.cu). It takes any problem.
// Only sort and groups need scratch. In the others, every block reads all the ids of its entry.
#include "ops/gather/cuda/scatter_sum.h"

#include "base/cuda/launch.cuh"
#include "base/cuda/map_entry.cuh"
#include "base/divisor.h"
#include "base/paths.h"
#include "engines/sum/segment_sum.h"

namespace gatherops {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads)
    clamp_ids(IntArray ids, int64_t count, int64_t limit, int32_t* clamped) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i < count) clamped[i] = clamp(ids[i], 0, limit - 1);
}

// The place of a target's first id in a row of sorted ids. The ids that pick nothing come last in the row.
__device__ __forceinline__ uint32_t start_of(const Picks& sorted, int64_t row, uint64_t target) {
  const auto search = [&](auto id_at) {
    uint32_t low = 0;
    const uint32_t count = sorted.count;
    // Three probes at a time settle two bits of the answer, so half as many loads wait for each other.
    for (uint32_t step = 1u << ((31 - __clz(count)) & ~1); step > 0; step /= 4) {
      int64_t ids[3];
#pragma unroll
      for (int j = 0; j < 3; ++j) ids[j] = id_at(row * count + min(low + (j + 1) * step, count) - 1);
      uint32_t before = 0;
#pragma unroll
      for (int64_t id : ids) before += uint64_t(sorted.resolve(id)) < target;
      low = min(low + step * before, count);
    }
    return low;
  };
  return sorted.ids.is_int32()
             ? search([&](int64_t j) { return __ldg(static_cast<const int32_t*>(sorted.ids.data) + j); })
             : search([&](int64_t j) { return sorted.ids[j]; });
}

// One launch makes two tables for SegmentSum. The first threads find the target at each border between its
// tiles, and each of the others finds where one target's ids begin.
__global__ void __launch_bounds__(kThreads)
    search_sorted(const __grid_constant__ Picks sorted, int64_t batch, sum::BorderTable table,
                  Divisor<uint64_t> borders, int64_t rows, Divisor<uint64_t> stride, uint32_t* offsets) {
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x, i = thread - batch * table.count;
  int64_t row;
  uint64_t target;
  if (i < 0) {
    row = map_entry(sorted.map, borders.quotient(thread));
    const int64_t position = (borders.remainder(thread) + 1) * table.spacing;
    target = min(uint64_t(sorted.resolve(sorted.ids[row * sorted.count + position])), uint64_t(sorted.limit));
  } else {
    row = stride.quotient(i), target = stride.remainder(i);
    if (row >= rows) return;
  }
  const uint32_t start = start_of(sorted, row, target);
  if (i < 0) {
    table.borders[thread] = {int64_t(target), start};
  } else {
    offsets[i] = start;
  }
}

// These return false, having done nothing, if the problem does not suit or the scratch is too small.

// Clamping would not change the order of the ids, so they are sorted as they are. If ids out of range pick
// nothing, they are sorted as unsigned numbers, which puts the negative ones last too.
bool try_scatter_by_sort(const ScatterSum& p, Stream stream) {
  Picks picks = p.picks;
  const int64_t rows = entries_of(picks.map, p.batch);
  Counts counts{{}, rows, picks.map, picks.limit, picks.count};
  const auto carve = [&](Workspace& w) {
    return SortedIds(w, rows, picks.count, picks.limit, picks.ids.bytes);
  };
  Workspace scratch = p.grouping;
  const bool suits = SortedIds::pay(rows, picks.count, picks.limit);
  if (!take_path("scatter_sum.sort", suits && scratch.fits(carve))) return false;
  const auto [sorted, order, offsets, rest] = carve(scratch);
  const KeyType type{picks.ids.bytes, picks.ids.is_signed && !picks.fill, 0};
  run(Sort{rows, picks.count, 1, type, false, picks.ids.data, sorted, order, rest,
           /*has_few_digits=*/true},
      stream);
  picks.ids.data = sorted;
  counts.offsets = offsets;
  const SegmentSum sums{
      p.batch, counts, p.type, p.width, p.updates, p.out, p.partials, order, /*has_borders=*/true};
  const sum::BorderTable table = sum::borders_of(sums);
  const int64_t searches = p.batch * table.count + rows * counts.offset_stride();
  launch(search_sorted, {ceil_div(searches, kThreads), kThreads}, stream, picks, p.batch, table,
         Divisor<uint64_t>(std::max<int64_t>(table.count, 1)), rows,
         Divisor<uint64_t>(counts.offset_stride()), offsets);
  run(sums, stream);
  return true;
}

bool try_scatter_by_groups(const ScatterSum& p, Stream stream) {
  const Picks& picks = p.picks;
  const int64_t rows = entries_of(picks.map, p.batch), count = rows * picks.count;
  const auto carve = [&](Workspace& w) {
    return IdGroups(w, rows, picks.count, picks.limit, &ScratchSize::least);
  };
  Workspace scratch = p.grouping;
  if (!take_path("scatter_sum.groups", scratch.fits(carve))) return false;
  const auto [clamped, order, inverse, sizes, rest] = carve(scratch);
  IntArray ids = picks.ids;
  if (!picks.fill) {
    launch(clamp_ids, {ceil_div(count, kThreads), kThreads}, stream, ids, count, picks.limit, clamped);
    ids = {clamped};
  }
  run(GroupBy{rows, picks.count, picks.limit, ids, order, inverse, sizes, rest}, stream);
  const Counts counts{{sizes}, rows, picks.map, picks.limit, picks.count, rest};
  run(SegmentSum{p.batch, counts, p.type, p.width, p.updates, p.out, p.partials, order}, stream);
  return true;
}

}  // namespace

void run(const ScatterSum& p, Stream stream) {
  if (sum::try_scatter_by_atomics(p, stream) || sum::try_scatter_by_ranges(p, stream)) return;
  const bool orders = p.grouping.bytes_left() > 0 &&
                      IdGroups::pay(p.picks.count, p.picks.limit, p.width * accumulator_bytes(p.type));
  if (orders && (try_scatter_by_sort(p, stream) || try_scatter_by_groups(p, stream))) return;
  note_path("scatter_sum.lists");
  sum::scatter_by_lists(p, stream);
}

}  // namespace gatherops
