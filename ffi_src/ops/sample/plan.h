// How the CUDA kernel divides a row, the memory that it needs for one, and the shape of its launch.
#pragma once

#include <algorithm>
#include <bit>

#include "engines/logits/plan.h"

namespace gatherops::sampling {

// Whether a team of threads takes a row into its registers. The limit is in bytes, because a
// bisection takes a step for each bit of a logit.
constexpr bool suits_team(int64_t n, int logit_bytes) { return n * logit_bytes <= 2 * kMaxTeamRow; }

// Whether such a team sorts its row to find the cut. For a larger one, bisection is quicker.
GATHEROPS_HD constexpr bool team_sorts(int threads, int logit_bytes) {
  return threads <= (logit_bytes == 4 ? 16 : 4);
}

// On the CPU, rows side by side take a time for top_p that grows with the square of their length.
constexpr int kMaxCpuShortRow = 64;

// Up to this top_k, a pass for each token takes less time than the 32 passes of a bisection.
constexpr int kMaxSteppedTopK = 12;

// Whether the CPU finds a row's cut by bisection. With a small top_k, most chunks need not be read at all.
constexpr int kMaxBisectedRow = 4096;
constexpr bool suits_bisection(int64_t n, int64_t top_k) {
  constexpr int64_t kAlwaysBisected = 512, kLogitsPerToken = 128;
  return n <= kMaxBisectedRow && (top_k == 0 || n <= kAlwaysBisected || n < top_k * kLogitsPerToken);
}

// Where copies of a row differ only in their random numbers, this many teams of `threads` each find its cut
// and divide the draws. A thread draws more than once only if the GPU is full without that.
inline int64_t teams_for_copies(int64_t rows, int64_t copies, int64_t threads, int64_t processors) {
  constexpr int64_t kProcessorThreads = 512, kMostDraws = 64;
  return ceil_div(copies, threads * clamp(rows / (processors * kProcessorThreads), 1, kMostDraws));
}

// The same for long rows, where a block draws once at a time. Many draws hide each other's barriers.
inline int64_t blocks_for_copies(int64_t rows, int64_t copies, int64_t processors) {
  constexpr int64_t kDrawsPerResident = 32, kMostResidents = 4;
  const int64_t residents = clamp(rows / (processors * kDrawsPerResident), 1, kMostResidents);
  return clamp(residents * processors / (rows / copies), 1, copies);
}

constexpr int kChunkBytes = 64;  // of logits, which are summarised by their best
constexpr int kTileChunks = 32;  // a warp takes a tile at a time, which is summarised by its weight

constexpr int64_t tiles_in(int64_t n, int logit_bytes) {
  return ceil_div(n * logit_bytes, kTileChunks * kChunkBytes);
}

// A row's summaries are the bests of the chunks, and then a sum and a count for each tile.
constexpr int64_t summary_bytes(int64_t tiles, int logit_bytes) {
  return round_up(tiles * (kTileChunks * logit_bytes + sizeof(uint64_t) + sizeof(uint32_t)), 16);
}

// Summaries of up to 24 KiB fit beside the list in the shared memory of every GPU. Larger ones get scratch.
constexpr int64_t scratch_bytes(int64_t n, int logit_bytes) {
  const int64_t bytes = summary_bytes(tiles_in(n, logit_bytes), logit_bytes);
  return bytes > 24 << 10 ? bytes : 0;
}

// Nothing here depends on the batch, so a row is summed in the same groups and takes the same steps in any.
struct Layout {
  uint32_t tiles;
  uint32_t capacity;      // of the list of candidates for the cut, at 8 bytes each
  uint32_t sample_shift;  // one chunk in 2^sample_shift gives a word to the sample, which lies in the list

  Layout(int64_t n, int logit_bytes, int64_t max_shared_bytes) : tiles(tiles_in(n, logit_bytes)) {
    const bool is_long = n > 40'000 && max_shared_bytes >= 96 << 10;
    capacity = std::bit_ceil<uint32_t>(clamp(n, 1024, is_long ? 8192 : 4096));
    sample_shift = std::bit_width((tiles * kTileChunks - 1) / (2 * capacity));
  }
};

// The blocks that should share a row, if the GPU can form such a cluster. Each takes a multiprocessor, and
// some of those can only pair up. With few tiles, a cluster's barriers cost more than its blocks save.
inline int wanted_cluster(int64_t rows, int64_t tiles, int64_t processors) {
  constexpr int kMaxBlocks = 16, kMinTiles = 96, kMinTilesPerBlock = 16;
  int blocks = tiles >= kMinTiles ? kMaxBlocks : 1;
  while (blocks > 1 && (rows * blocks > (blocks > 2 ? processors * 3 / 4 : processors) ||
                        tiles < blocks * kMinTilesPerBlock)) {
    blocks /= 2;
  }
  return blocks;
}

// The threads that a multiprocessor holds, which leaves each of them 96 registers.
constexpr int kRoomyThreads = 640;
constexpr int kMinThreads = 128, kThreadStep = 64;  // every block has that many, and a multiple of the step

// The threads of a block that takes `tiles` tiles, where `residents` blocks share a multiprocessor.
// Every warp slows the search down, so a block gets more than 16 only for many tiles, or to have one for
// each.
inline int block_threads(int64_t tiles, int64_t residents) {
  constexpr int kLanes = 32, kUsualWarps = 16, kMaxWarps = kRoomyThreads / kLanes;
  const int most = tiles > 4 * kUsualWarps || tiles <= kMaxWarps ? kMaxWarps : kUsualWarps;
  const int64_t wanted = std::min<int64_t>(std::bit_ceil<uint64_t>(tiles), most) * kLanes;
  return std::max<int>(std::min(wanted, kRoomyThreads / residents / kThreadStep * kThreadStep), kMinThreads);
}

}  // namespace gatherops::sampling
