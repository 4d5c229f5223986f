// gather_idx and its transpose.
#pragma once

#include "base/elements.h"
#include "base/picks.h"
#include "engines/scan/counts.h"
#include "ops/group_by/problem.h"
#include "ops/sort/problem.h"

namespace gatherops {

// out[b, m] = x[b, picks(b, m)], or the fill where that picks nothing.
struct Gather {
  int64_t batch;
  Picks picks;
  int64_t slice_bytes;
  Batched x;  // [entries, picks.limit, slice_bytes]; the limit may be zero
  Fill fill;
  std::byte* out;  // [batch, picks.count, slice_bytes]
};

// out[b, picks(b, m)] = updates[b, m], and zero elsewhere. The caller promises that no slice is picked twice:
// either picks.count is 1 (the gradient of gather_idx) or the ids come from a sort or a top-k.
struct Scatter {
  int64_t batch;
  Picks picks;
  int64_t slice_bytes;
  Batched updates;  // [entries, picks.count, slice_bytes]
  std::byte* out;   // [batch, picks.limit, slice_bytes]
};

// out[b, s] = the sum of updates[b, m] over all m with picks(b, m) = s, in a fixed order. Slice s is the
// target of those updates. Without scratch, CUDA scans every id for each range of targets.
struct ScatterSum {
  int64_t batch;
  Picks picks;
  FloatType type;
  int64_t width;    // floats in a slice
  Batched updates;  // [entries, picks.count, width]
  std::byte* out;   // [batch, picks.limit, width]

  // Both may be empty. With them, the count and the limit are below 2^31.
  Workspace grouping;  // the ids' entries * IdGroups::scratch_size(...)
  Workspace partials;  // as for a SegmentSum of picks.count positions
};

// The scratch in which CUDA sorts the ids of a ScatterSum, and finds where each target's begin.
struct SortedIds {
  void* sorted;
  int32_t* order;
  uint32_t* offsets;
  Workspace rest;  // for the sort, which on sm_75 needs its preferred size

  SortedIds(Workspace& w, int64_t rows, int64_t count, int64_t limit, int id_bytes)
      : sorted(w.take<std::byte>(rows * count * id_bytes)),
        order(w.take<int32_t>(rows * count)),
        offsets(w.take<uint32_t>(rows * Counts{.segments = limit, .total = count}.offset_stride())),
        rest(w) {
    w.take<std::byte>(rows * Sort::scratch_size(count, id_bytes, true, false).preferred);
  }

  // Otherwise counting is quicker than a search for each target.
  static bool pay(int64_t rows, int64_t count, int64_t limit) {
    constexpr int64_t kFewSearches = 1 << 18;
    return limit > grouping::kMaxCountedGroups && (limit <= count || rows * limit <= kFewSearches);
  }
};

// The scratch in which it otherwise groups the ids by target.
struct IdGroups {
  int32_t *clamped, *order, *inverse, *sizes;
  Workspace rest;  // for GroupBy, and then for the scan of its sizes

  // `size` says whether `rest` must have the least or the preferred scratch of those two.
  IdGroups(Workspace& w, int64_t rows, int64_t count, int64_t limit, int64_t ScratchSize::* size)
      : clamped(w.take<int32_t>(rows * count)),
        order(w.take<int32_t>(rows * count)),
        inverse(w.take<int32_t>(rows * count)),
        sizes(w.take<int32_t>(rows * limit)),
        rest(w) {
    w.take<std::byte>(
        rows * std::max(GroupBy::scratch_size(count, limit).*size, Counts::scratch_size(limit, count).*size));
  }

  // Below these sizes, scanning all ids in each block is quicker. `sum_bytes` are one slice's accumulators.
  static bool pay(int64_t count, int64_t limit, int64_t sum_bytes) {
    constexpr int64_t kFewIds = 1024, kFewIdsAndTargets = 2048, kFewBytes = 32 << 10;
    return count > kFewIds && std::max(count, limit) > kFewIdsAndTargets && sum_bytes > kFewBytes / count;
  }

  // Where sorting pays for any number of rows, it needs less than grouping would.
  static ScratchSize scratch_size(int64_t count, int64_t limit, int64_t sum_bytes, int id_bytes) {
    const auto carve = [&](Workspace& w) {
      if (SortedIds::pay(INT32_MAX, count, limit)) return void(SortedIds(w, 1, count, limit, id_bytes));
      IdGroups(w, 1, count, limit, &ScratchSize::preferred);
    };
    return {0, pay(count, limit, sum_bytes) ? Workspace::measure(carve) : 0};
  }
};

void run(const Gather&, const ThreadPool&);
void run(const Gather&, Stream);
void run(const Scatter&, const ThreadPool&);
void run(const Scatter&, Stream);
void run(const ScatterSum&, const ThreadPool&);
void run(const ScatterSum&, Stream);

}  // namespace gatherops
