// The thresholds and the tiles of the CUDA group_by, and the scratch that it takes. No GPU is asked.
#pragma once

#include "base/divisor.h"
#include "ops/sort/problem.h"

namespace gatherops::grouping {

// This many groups have a counter each in shared memory. More are sorted, as keys of `key_bytes`.
constexpr int64_t kMaxCountedGroups = 4096;
constexpr int key_bytes(int64_t groups) { return groups <= UINT16_MAX ? 2 : 4; }

// Tiles of this many ids fit the shared memory of every GPU from sm_80 on, and of sm_75. Shorter tiles take
// more scratch.
constexpr int64_t kPortableTile = 4096, kCompactTile = 2048;

constexpr int kMaxTile = 8192;
constexpr int kMaxSharedRowBins = 1024;  // bins of a tile of several rows
constexpr int kBlocksPerMultiprocessor = 2;

// The inverse of a sorted row is written in windows, of which this many fit the L2 cache. With more windows
// than kMaxWindows, reading the order once for each costs more than it saves.
constexpr int kWindowsInCache = 2, kMaxWindows = 32;

// The shortest tile worth using, which has no more counts than ids.
constexpr int64_t shortest_tile(int64_t groups) { return std::max<int64_t>(1024, round_up(groups, 512)); }

// Takes a count for each bin of each tile, unless a row is one tile.
inline uint32_t* carve_counts(int64_t rows, int64_t n, int64_t groups, int64_t tile, Workspace& scratch) {
  return n > tile ? scratch.take<uint32_t>(rows * ceil_div(n, tile) * (groups + 1)) : nullptr;
}

// Takes the sorted keys. What is left goes to the sort.
inline void* carve_keys(int64_t rows, int64_t n, int64_t groups, Workspace& scratch) {
  return scratch.take<std::byte>(rows * n * key_bytes(groups));
}

inline ScratchSize scratch_size(int64_t n, int64_t groups) {
  if (groups > kMaxCountedGroups) {
    const int64_t keys = Workspace::measure([&](Workspace& scratch) { carve_keys(1, n, groups, scratch); });
    const ScratchSize sort = Sort::scratch_size(n, key_bytes(groups), true, /*interleaved=*/false);
    return {keys + sort.least, keys + sort.preferred};
  }
  const auto bytes = [&](int64_t tile) {
    return Workspace::measure([&](Workspace& scratch) { carve_counts(1, n, groups, tile, scratch); });
  };
  return {bytes(kPortableTile), bytes(std::min(shortest_tile(groups), kCompactTile))};
}

// A tile is a part of one row, or several whole rows. It has a bin for each group of each of its rows, and
// after each row's groups a bin for the ids out of range.
struct GroupTiling {
  int64_t rows;
  Divisor<uint32_t> n, row_bins;
  uint32_t tiles_in_row, rows_in_tile;  // at least one of them is 1
  uint32_t length;                      // ids in a full tile

  int64_t tiles() const { return ceil_div(rows, rows_in_tile) * tiles_in_row; }
  GATHEROPS_HD uint32_t bins() const { return rows_in_tile * row_bins.value(); }
};

struct GroupTile {
  int64_t first_row;
  uint32_t begin;  // within the first row
  uint32_t length, bins;

  GATHEROPS_HD GroupTile(const GroupTiling& tiling, uint32_t index)
      : first_row(int64_t{index / tiling.tiles_in_row} * tiling.rows_in_tile),
        begin(index % tiling.tiles_in_row * tiling.length) {
    const uint32_t rows = clamp(tiling.rows - first_row, 0, tiling.rows_in_tile);
    length = clamp(rows * tiling.n.value() - begin, 0, tiling.length);
    bins = rows * tiling.row_bins.value();
  }
};

}  // namespace gatherops::grouping
