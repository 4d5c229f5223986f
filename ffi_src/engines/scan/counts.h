// Counts that divide a row's positions into segments. Segment i ends at the sum of the counts up to its own,
// or at `total` if that is less. Negative counts are zero, and sums never wrap.
#pragma once

#include <utility>

#include "base/batch_map.h"
#include "base/int_array.h"
#include "base/workspace.h"

namespace gatherops {

struct Counts {
  IntArray values;  // [rows, segments]
  int64_t rows;
  BatchMap map;  // from the problem's batch to a row
  int64_t segments;
  int64_t total;
  Workspace scratch;  // rows * scratch_size(segments, total)
  // On CUDA only: [rows, offset_stride()] offsets that stand in for the values, unless this is null.
  const void* offsets = nullptr;

  GATHEROPS_HD int64_t operator()(int64_t row, int64_t i) const {
    return clamp(values[row * segments + i], 0, total);
  }

  // The CUDA scan divides a long row among blocks, in at most kMaxChunks multiples of kMinChunk counts.
  static constexpr int64_t kMinChunk = 4096, kMaxChunks = 1024;

  constexpr bool has_wide_offsets() const { return total > INT32_MAX; }

  // A row has segments + 1 offsets, and begins on a vector.
  constexpr int64_t offset_stride() const { return round_up(segments + 1, has_wide_offsets() ? 2 : 4); }

  // Takes the offsets and, unless a row is one chunk, the sum of each chunk.
  std::pair<void*, void*> carve(Workspace& w, int64_t chunks) const {
    const int64_t bytes = rows * (has_wide_offsets() ? 8 : 4);
    return {w.take<std::byte>(bytes * offset_stride()), w.take<std::byte>(chunks > 1 ? bytes * chunks : 0)};
  }

  static ScratchSize scratch_size(int64_t segments, int64_t total) {
    const Counts row{.rows = 1, .segments = segments, .total = total};
    const auto bytes = [&](int64_t chunks) {
      return Workspace::measure([&](auto& w) { row.carve(w, chunks); });
    };
    return {bytes(1), bytes(std::min(ceil_div(segments, kMinChunk), kMaxChunks))};
  }
};

}  // namespace gatherops
