// Which part of the result a tile's number stands for.
//
// The host does not know the groups' sizes, so each warp works that out for itself. Its lanes hold a window
// of 32 groups, which moves on as the tiles' numbers rise. That needs no scratch and no launch of its own.
//
// A group's tiles begin at its first row, so no tile belongs to two groups. The rows of no group count as one
// more group, whose sums have no terms.
#pragma once

#include "base/cuda/warp.cuh"
#include "engines/scan/cuda/block_scan.cuh"
#include "ops/ragged_dot/plan.h"

namespace gatherops::ragged {

struct Tile {
  int group;
  int begin, end;  // the group's rows
  int m, n;        // the tile's corner in the result: from the group's first row, or in the group's matrix
  int terms;       // of each of its sums
};

template <bool kOuter, int kTileM, int kTileN>
class Schedule {
 public:
  __device__ Schedule(const RaggedDot& p, int64_t entry)
      : p_(p), sizes_(reinterpret_cast<const int32_t*>(p.sizes.data) + p.sizes.map(entry) * p.groups) {
    load_window(0, 0);
  }

  // False beyond the last tile. All lanes call it together, with numbers that rise.
  __device__ bool find(unsigned number, Tile& tile) {
    unsigned later;
    while (!(later = __ballot_sync(kAllLanes, number < tiles_end_))) {
      if (p_.groups - first_ < kWarp) return false;
      first_ += kWarp;
      load_window(__shfl_sync(kAllLanes, end_, kWarp - 1), __shfl_sync(kAllLanes, tiles_end_, kWarp - 1));
    }
    const int lane = __ffs(later) - 1;
    tile.group = first_ + lane;
    tile.begin = __shfl_sync(kAllLanes, begin_, lane);
    tile.end = __shfl_sync(kAllLanes, end_, lane);
    tile.terms = kOuter ? tile.end - tile.begin : tile.group < p_.groups ? p_.a_width : 0;

    const unsigned down = tiles_down(tile.end - tile.begin), across = tiles_across();
    const unsigned own = number - __shfl_sync(kAllLanes, tiles_end_, lane) + down * across;
    const unsigned top = own / (kBandTiles * across) * kBandTiles, in_band = own - top * across;
    const unsigned height = min(down - top, unsigned{kBandTiles});
    tile.m = (top + in_band % height) * kTileM;
    tile.n = in_band / height * kTileN;
    return true;
  }

 private:
  __device__ unsigned tiles_down(unsigned rows) const {
    return ((kOuter ? p_.a_width : rows) + kTileM - 1) / kTileM;
  }
  __device__ unsigned tiles_across() const { return (unsigned(p_.n) + kTileN - 1) / kTileN; }

  __device__ void load_window(int rows_before, unsigned tiles_before) {
    const int lane = threadIdx.x % kWarp;
    const bool is_group = lane < p_.groups - first_;
    const int size = is_group ? max(sizes_[first_ + lane], 0) : p_.rows;
    const int64_t end = rows_before + warp_scan(int64_t{size});
    begin_ = min(end - size, int64_t{p_.rows});
    end_ = min(end, int64_t{p_.rows});
    const unsigned tiles = kOuter && !is_group ? 0 : tiles_down(end_ - begin_) * tiles_across();
    tiles_end_ = tiles_before + warp_scan(tiles);
  }

  const RaggedDot& p_;
  const int32_t* sizes_;
  int first_ = 0;  // the group of lane 0
  // Of this lane's group.
  int begin_, end_;
  unsigned tiles_end_;  // a result that fits in memory has fewer than 2^32 tiles
};

}  // namespace gatherops::ragged
