// The sizes at which the CUDA copy engine changes its kernel or its mover. cuda/copy.cuh lists those.
#pragma once

#include <algorithm>
#include <cstdint>

namespace gatherops {

// Misaligned slices are shifted into vectors from this many words on. In narrower ones the bytes near the
// borders, which move one by one, cost more than small words do.
constexpr int kMinShiftedWords = 96;

// The direct kernel locates a slice again for each border. Below this size, a table costs less.
constexpr int kMinDirectShiftedBytes = 256;

// For a result up to this size the shortest code wins, so a thread of the direct kernel moves one vector.
constexpr int64_t kMaxOneVectorBytes = 4 << 20;

// A slice of this size may leave L2 before it is read again, unless its copies are written side by side.
constexpr int64_t kMinInterleavedBytes = 8 << 20;

// The largest tile of the table kernel. Narrow slices take longer to locate, which a larger tile hides.
constexpr int table_tile_bytes(int64_t slice_bytes) {
  constexpr int kMaxSlices = 2048;
  return slice_bytes > 512 ? 16 << 10 : std::min<int>(32 << 10, kMaxSlices * slice_bytes);
}

}  // namespace gatherops
