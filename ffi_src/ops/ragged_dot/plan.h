// The tiles of the grouped matmuls, and how many blocks share them.
#pragma once

#include <algorithm>

#include "ops/ragged_dot/problem.h"

namespace gatherops::ragged {

// A block computes m by n elements of the result at a time. It reads k terms of their sums in each step, and
// has so many steps in flight.
struct Tiling {
  int m, n, k, stages;
};

// Two warpgroups hold 64 by 256 sums each, which is half of all registers. Four stages fill shared memory.
constexpr Tiling kHopperTiling{128, 256, 64, 4};
// Two blocks of these fit on a multiprocessor with 128 KB of shared memory.
constexpr Tiling kPortableTiling{128, 128, 32, 3};
constexpr int kPortableBlocksPerProcessor = 2;

// The tiles that run at the same time lie in a band of this many rows of tiles. They then share so many of
// their operands that those stay in L2.
constexpr int kBandTiles = 8;

// Each block stays with one entry of the batch, and takes its tiles in turn with that entry's other blocks.
inline int blocks_per_entry(const RaggedDot& p, Tiling tiling, int resident_blocks) {
  const int64_t most_down = p.is_outer() ? p.groups * ceil_div(p.a_width, tiling.m)
                                         : ceil_div(p.rows, tiling.m) + std::min(p.groups, p.rows);
  return clamp(resident_blocks / p.batch, 1, most_down * ceil_div(p.n, tiling.n));
}

}  // namespace gatherops::ragged
