// gather_idx and its transpose.
#pragma once

#include "common/elements.h"
#include "common/picks.h"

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

// out[b, picks(b, m)] = updates[b, m], and zero elsewhere. The caller promises that no row is picked twice:
// either picks.count is 1 (the gradient of gather_idx) or the ids come from a sort or a top-k.
struct Scatter {
  int64_t batch;
  Picks picks;
  int64_t slice_bytes;
  Batched updates;  // [entries, picks.count, slice_bytes]
  std::byte* out;   // [batch, picks.limit, slice_bytes]
};

// out[b, s] = the sum of updates[b, m] over all m with picks(b, m) = s, in a fixed order. On CUDA each
// range of rows scans every id, so callers send thousands of ids through GroupBy and SegmentSum instead.
struct ScatterSum {
  int64_t batch;
  Picks picks;
  FloatType type;
  int64_t width;    // floats in a slice
  Batched updates;  // [entries, picks.count, width]
  std::byte* out;   // [batch, picks.limit, width]
};

void run(const Gather&, const ThreadPool&);
void run(const Gather&, Stream);
void run(const Scatter&, const ThreadPool&);
void run(const Scatter&, Stream);
void run(const ScatterSum&, const ThreadPool&);
void run(const ScatterSum&, Stream);

}  // namespace gatherops
