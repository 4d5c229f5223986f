// How the segmented sum is divided among blocks: by load-balanced search, as in merge-based sparse products.
//
// The positions of each entry are divided into equal tiles whatever the counts are. A search of the offsets
// finds the segment at each border, and a tile's block writes the segments that end in it. A run of zero
// counts can make those too many. So the segments are also divided into equal ranges: the tile's block stops
// after its second range, and each later range that begins in the tile goes to an overflow block.
#pragma once

#include "base/cuda/map_entry.cuh"
#include "base/paths.h"
#include "engines/scan/cuda/offsets.cuh"
#include "engines/sum/cuda/strips.cuh"
#include "engines/sum/segment_sum.h"

namespace gatherops::sum {

// A tile also loads a halo, the last slices of the tile before it, and takes over a segment that begins
// there. So short segments need no fix-up.
struct Tiles {
  Divisor<uint64_t> slices;
  int count;  // in an entry
  int halo;
  Divisor<uint64_t> borders;  // in an entry, but at least 1

  __device__ int64_t border_before(int64_t entry, int tile) const { return entry * (count - 1) + tile - 1; }
};

// A whole warp calls it.
__device__ inline Border border_at(RowOffsets offsets, int64_t position, int64_t segments) {
  uint64_t low = 0, high = segments;
  warp_search(low, high, [&](uint64_t i) { return offsets(i) <= position; });
  return {int64_t(low), offsets(low)};
}

// A warp for each border. In the kernel that sums, every load of the search would queue behind whole tiles.
static __global__ void __launch_bounds__(kThreads)
    search_borders(const __grid_constant__ SegmentSum p, Tiles tiles, Offsets offsets, Border* borders) {
  const int64_t index = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / kWarp;
  const int64_t entry = tiles.borders.quotient(index);
  if (entry >= p.batch) return;
  const int64_t position = (tiles.borders.remainder(index) + 1) * tiles.slices.value();
  const Border border = border_at(offsets.of(map_entry(p.counts.map, entry)), position, p.counts.segments);
  if (threadIdx.x % kWarp == 0) borders[index] = border;
}

struct Partition {
  Strips strips;
  Tiles tiles;
  int range;                 // segments in a range, a power of two
  Divisor<uint32_t> blocks;  // for one strip of an entry: its tiles, and then its ranges from the second on
  bool scans_in_block;
  int window, window_bytes;
};

inline Partition partition(const SegmentSum& p) {
  const int64_t total = p.counts.total, segments = p.counts.segments,
                slice_bytes = p.width * bytes_of(p.type);
  const int64_t problem_bytes = p.batch * (total + segments) * slice_bytes;
  const int64_t tile_bytes = tile_bytes_for(problem_bytes);
  int64_t slices = std::max(tile_bytes / slice_bytes, min_tile_slices(p.width));
  const bool is_small =
      problem_bytes <= kMaxOneLaunchBytes && total * std::min<int64_t>(slice_bytes, kSectorBytes) <=
                                                 std::min<int64_t>(kMaxTileBytes, max_shared_bytes() / 3);
  if (total <= std::max(slices, kMaxWholeSum) || is_small) slices = std::max<int64_t>(total, 1);
  const int64_t tiles = std::max<int64_t>(ceil_div(total, slices), 1);
  const int halo = tiles > 1 ? std::min(slices / kHaloFraction, kMaxHalo) : 0;
  const Strips strips(p.x.data, entries_of(p.x.map, p.batch) * total, p.type, p.width, p.out,
                      tile_bytes / std::max(slices, std::min(segments, kMinPartialSum)));

  const int64_t capacity = std::max<int64_t>(tile_bytes / strips.bytes, 1);  // of a tile, in slices
  const bool is_one_wave = p.batch * tiles * strips.count.value() <= kWantedTiles;
  const int64_t range_tiles = clamp(
      problem_bytes / (segments > total ? kBytesPerSparseRangeTile : kBytesPerRangeTile), 1, kMaxRangeTiles);
  const int range =
      std::bit_ceil<uint32_t>(is_one_wave ? std::min(capacity, kMaxOneWaveRange) : capacity * range_tiles);
  const bool in_block =
      take_path("segment_sum.scan_in_block", !p.counts.offsets && segments <= kMaxScannedInBlock &&
                                                 problem_bytes <= kMaxScannedInBlockBytes);
  const int window = in_block      ? segments
                     : is_one_wave ? std::max(3 * range / 2, int(kMinWindow))
                                   : clamp(capacity / kSlicesPerOffset, kMinWindow, kMaxWindow);
  return {strips,
          {Divisor<uint64_t>(slices), int(tiles), halo, Divisor<uint64_t>(std::max<int64_t>(tiles - 1, 1))},
          range,
          Divisor<uint32_t>(tiles + (segments - 1) / range),
          in_block,
          window,
          int(round_up((window + 1) * sizeof(uint32_t), kTileAlignment))};
}

}  // namespace gatherops::sum
