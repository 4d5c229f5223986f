// The segmented sum of slices of floats. The order of its additions depends only on the counts, the sizes of
// the problem and of its scratch, and the alignment of its arrays.
#pragma once

#include "base/elements.h"
#include "engines/scan/counts.h"

namespace gatherops {

// out[b, i] = the sum of x[b, p] over the positions p of segment i.
struct SegmentSum {
  int64_t batch;
  Counts counts;
  FloatType type;
  int64_t width;       // floats in a slice
  Batched x;           // [entries, counts.total, width]
  std::byte* out;      // [batch, counts.segments, width]
  Workspace partials;  // may be empty; best batch * width * sum::partial_bytes(counts.total, type)

  // On CUDA only. If this [counts.rows, counts.total] is not null, position p is slice order[p] of x's entry.
  const int32_t* order = nullptr;
  bool has_borders = false;  // whether the caller has written `sum::borders_of` this problem
};

void run(const SegmentSum&, const ThreadPool&);
void run(const SegmentSum&, Stream);

namespace sum {

// CUDA divides a sum among blocks only if it has more than kMaxWholeSum terms, and gives each block at least
// kMinPartialSum of them.
constexpr int64_t kMaxWholeSum = 256, kMinPartialSum = 128;

// The first segment that ends after the border between two tiles, and the position where it begins.
struct alignas(16) Border {
  int64_t segment, begin;
};

// What the tiles leave for the fix-up: a segment that crosses a border has a partial sum on either side.
struct Carries {
  int64_t count;  // of borders, which are numbered across the batch
  Border* borders;
  void* partials;  // [count, 2, width] accumulators

  Carries(Workspace& scratch, int64_t count, int64_t width, FloatType type)
      : count(count),
        borders(scratch.take<Border>(count)),
        partials(scratch.take<std::byte>(2 * count * width * accumulator_bytes(type))) {}
};

// Scratch is counted for one column, and this many columns pay for a Border together.
constexpr int64_t kColumnsPerBorder = 8;

// The scratch that one column of `length` floats should have.
inline int64_t partial_bytes(int64_t length, FloatType type) {
  const int64_t borders = length > kMaxWholeSum ? length / kMinPartialSum : 0;
  const int64_t bytes =
      Workspace::measure([&](Workspace& w) { Carries(w, borders, kColumnsPerBorder, type); });
  return round_up(bytes / kColumnsPerBorder, Workspace::kAlignment);
}

// The fewest slices of a tile for which that scratch is enough.
inline int64_t min_tile_slices(int64_t width) { return (width < kColumnsPerBorder ? 3 : 1) * kMinPartialSum; }

// Border i of an entry lies before position (i + 1) * spacing.
struct BorderTable {
  Border* borders = nullptr;  // [batch, count]
  int64_t count = 0, spacing = 0;
};

// Where CUDA's tiles look for their borders. A caller that knows them spares a launch.
BorderTable borders_of(const SegmentSum&);

// The usual CUDA kernels. Returns false, having done nothing, if the scratch is too small for them.
bool try_tiles(const SegmentSum&, Stream);

}  // namespace sum
}  // namespace gatherops
