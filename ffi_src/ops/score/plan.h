// How the kernels share out the rows.
#pragma once

#include "engines/logits/plan.h"

namespace gatherops::scoring {

constexpr int kMaxChunksOfWarp = 32;

// Whether one warp for each row is quicker than one for each chunk, which takes a launch more.
inline bool suits_one_warp(int64_t rows, int64_t chunks, int64_t processors) {
  constexpr int kRowsPerProcessorAndChunk = 8;
  return chunks <= kMaxChunksOfWarp && (chunks - 1) * kRowsPerProcessorAndChunk * processors <= rows;
}

// Whether a team of threads writes a row's gradient, and also its picks, one after the other.
inline bool suits_team_gradient(int64_t n, int64_t picks) {
  constexpr int64_t kLongest = 384;  // beyond which a row fills enough of a warp's tile
  return n <= kLongest && picks <= n;
}

// In longer rows, the CPU's vectors along a row gain more than laying rows side by side does.
constexpr int kMaxGroupedGradient = 32;

constexpr int kRankThreads = 256, kRankTile = 4 * kRankThreads;  // tokens that a block sorts

// A block ranks a tile of tokens within a span of their row. There are enough spans to fill the GPU.
struct RankPlan {
  uint32_t tiles, span, spans;

  RankPlan(int64_t distinct_rows, int64_t tokens, int64_t n, int64_t processors)
      : tiles(ceil_div(tokens, kRankTile)) {
    constexpr int64_t kResidents = 4;
    span = round_up(ceil_div(n, ceil_div(kResidents * processors, distinct_rows * tiles)), kRankTile);
    spans = ceil_div(n, span);
  }
};

// The CPU sorts up to this many tokens at a time. So few that they are not worth it, it compares one by one.
constexpr int64_t kCpuRankTile = 1 << 16, kMaxComparedTokens = 64;

}  // namespace gatherops::scoring
