// The sizes of the CUDA segmented sum's tiles, and where it changes its way. cuda/partition.cuh explains
// tiles, halos and ranges.
#pragma once

#include "base/portable.h"

namespace gatherops::sum {

// This many entries of at most this size would not fill a block each, and get the sequential kernel.
constexpr int64_t kMinTinyEntries = 2048, kMaxTinyEntryBytes = 4096;

// Large problems use the largest tiles. Small ones use smaller tiles, to have about kWantedTiles of them.
constexpr int64_t kMinTileBytes = 4 << 10, kMaxTileBytes = 32 << 10, kWantedTiles = 512;

// Strips are multiples of a sector, and wide ones of two cache lines.
constexpr int64_t kWideStripBytes = 256;

inline int64_t tile_bytes_for(int64_t problem_bytes) {
  return clamp(problem_bytes / kWantedTiles, kMinTileBytes, kMaxTileBytes);
}

// A halo is this fraction of a tile, and has at most this many slices.
constexpr int64_t kHaloFraction = 16, kMaxHalo = 64;

// Up to this many counts and this size, every block scans and searches for itself, which saves two launches.
constexpr int64_t kMaxScannedInBlock = 1024, kMaxScannedInBlockBytes = 64 << 20;

// A block holds a window of the offsets in shared memory, with one offset for every few slices of its tile.
constexpr int64_t kMinWindow = 256, kMaxWindow = 2048, kSlicesPerOffset = 4;

// A range of the result is as large as a few tiles. A smaller problem would sooner wait for it, unless its
// segments outnumber its slices, so that most tiles would overflow.
constexpr int64_t kBytesPerRangeTile = 128 << 20, kBytesPerSparseRangeTile = 32 << 20, kMaxRangeTiles = 4;

// If all blocks run at once, the slowest sets the time. So ranges are small, and mostly fit one window.
constexpr int64_t kMaxOneWaveRange = 2048;

// Up to this size, a second launch costs more than narrow strips do.
constexpr int64_t kMaxOneLaunchBytes = 4 << 20;

}  // namespace gatherops::sum
