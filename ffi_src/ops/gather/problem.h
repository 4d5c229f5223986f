// gather_idx and its transpose.
#pragma once

#include "base/elements.h"
#include "base/picks.h"
#include "ops/gather/plan.h"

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
// target of those updates. Without scratch, every CUDA block must read all ids of its entry.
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

void run(const Gather&, const ThreadPool&);
void run(const Gather&, Stream);
void run(const Scatter&, const ThreadPool&);
void run(const Scatter&, Stream);
void run(const ScatterSum&, const ThreadPool&);
void run(const ScatterSum&, Stream);

}  // namespace gatherops
