// A counting sort by warp-level multisplit. Each warp ranks adjacent ids of its block's tile with counters of
// its own. Sums of those over bins and warps order the tile in shared memory, from where each group leaves in
// one run. Rows that fit a tile take one launch, which reads the ids once and writes each result once. Longer
// rows take reduce-then-scan: two earlier launches count every tile and sum over the tiles, so the ids are
// read twice.
//
// It is chosen for up to kMaxCountedGroups groups.
#include "base/paths.h"
#include "engines/rank/cuda/warp_rank.cuh"
#include "engines/scan/cuda/block_scan.cuh"
#include "ops/group_by/cuda/kernels.h"

namespace gatherops::grouping {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kMaxItems = 16;  // ids for each thread, in steps of kItemStep
constexpr int kItemStep = 4;
constexpr int kMaxWarpTile = kMaxItems * kWarp;
constexpr int kCountThreads = 512;
constexpr int kColumns = 8;  // bins that one block sums over the tiles: a sector of counts

// Writes `counts`, [rows, tiles, bins], for tiles within one row.
template <class Id>
__global__ void __launch_bounds__(kCountThreads)
    count_tiles(GroupReader<Id> groups, GroupTiling tiling, uint32_t* counts) {
  extern __shared__ uint32_t counters[];
  const GroupTile tile(tiling, blockIdx.x);
  groups.skip(tile.first_row * tiling.n.value() + tile.begin);
  for (uint32_t bin = threadIdx.x; bin < tile.bins; bin += kCountThreads) counters[bin] = 0;
  __syncthreads();
  for (uint32_t first = threadIdx.x; first < tile.length; first += kItemStep * kCountThreads) {
    uint32_t bins[kItemStep];
#pragma unroll
    for (int i = 0; i < kItemStep; ++i) bins[i] = groups.group_at(first + i * kCountThreads, tile.length);
#pragma unroll
    for (int i = 0; i < kItemStep; ++i) {
      if (first + i * kCountThreads < tile.length) atomicAdd(&counters[bins[i]], 1);
    }
  }
  __syncthreads();
  counts += int64_t{blockIdx.x} * tile.bins;
  for (uint32_t bin = threadIdx.x; bin < tile.bins; bin += kCountThreads) counts[bin] = counters[bin];
}

// Replaces each count by the sum over earlier tiles, and writes the sizes. A thread takes a run of tiles in
// one of the block's bins.
__global__ void __launch_bounds__(kMaxThreads)
    sum_over_tiles(GroupTiling tiling, uint32_t* counts, int32_t* sizes) {
  constexpr int kBatch = 8;
  __shared__ uint32_t warp_sums[kMaxThreads / kWarp][kColumns];
  const uint32_t bins = tiling.bins(), row_blocks = (bins + kColumns - 1) / kColumns;
  const uint32_t column = threadIdx.x % kColumns, bin = blockIdx.x % row_blocks * kColumns + column;
  const uint32_t runs = blockDim.x / kColumns, run = (tiling.tiles_in_row + runs - 1) / runs;
  const uint32_t begin = threadIdx.x / kColumns * run,
                 end = bin < bins ? min(begin + run, tiling.tiles_in_row) : 0;
  const int64_t row = blockIdx.x / row_blocks;
  counts += row * tiling.tiles_in_row * bins + bin;

  uint32_t sum = 0;
#pragma unroll kBatch
  for (uint32_t tile = begin; tile < end; ++tile) sum += counts[tile * bins];
  const uint32_t through = warp_scan<kColumns>(sum), warp = threadIdx.x / kWarp;
  if (threadIdx.x % kWarp >= kWarp - kColumns) warp_sums[warp][column] = through;
  __syncthreads();
  uint32_t before = through - sum;
  for (uint32_t earlier = 0; earlier < warp; ++earlier) before += warp_sums[earlier][column];
  if (threadIdx.x >= blockDim.x - kColumns && bin < bins - 1) sizes[row * (bins - 1) + bin] = before + sum;
  for (uint32_t tile = begin; tile < end; tile += kBatch) {
    uint32_t batch[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) batch[i] = tile + i < end ? counts[(tile + i) * bins] : 0;
#pragma unroll
    for (int i = 0; i < kBatch; before += batch[i++]) {
      if (tile + i < end) counts[(tile + i) * bins] = before;
    }
  }
}

// The shared memory of `place_ids`. Counters are 16 bits wide, and are summed two bins to a word.
struct TileMemory {
  uint32_t* offsets;   // [2 * pairs]: from a place in the sorted tile to one in its row
  uint32_t* counters;  // [warps, pairs]
  uint32_t* sorted;    // [length]: a bin above a position in the tile
  uint32_t pairs;

  __device__ TileMemory(uint32_t* words, uint32_t bins) : pairs((bins + 1) / 2) {
    offsets = words;
    counters = offsets + 2 * pairs;
    sorted = counters + blockDim.x / kWarp * pairs;
  }

  static int64_t bytes(int64_t bins, int64_t warps, int64_t length) {
    return 4 * ((2 + warps) * ceil_div(bins, 2) + length);
  }
};

__device__ unsigned lanes_with_same_bin(uint32_t bin, uint32_t bins) {
  static_assert(kMaxCountedGroups < 1 << 14);
  unsigned peers = lanes_with_same_digit<6>(bin);
  if (bins > 1 << 6) peers &= lanes_with_same_digit<4>(bin >> 6);
  if (bins > 1 << 10) peers &= lanes_with_same_digit<4>(bin >> 10);
  return peers;
}

// Turns each counter into the place in the sorted tile of the first id that it counted, and fills `offsets`.
// `in_earlier_tiles` is null for whole rows, whose sizes are written here instead of read.
__device__ void sum_counters(const TileMemory& memory, const GroupTiling& tiling, uint32_t bins,
                             const uint32_t* in_earlier_tiles, int32_t* sizes) {
  const uint32_t warps = blockDim.x / kWarp;
  uint32_t tile_start = 0, row_start = 0;
  for (uint32_t first = 0; first < memory.pairs; first += blockDim.x) {
    const uint32_t pair = first + threadIdx.x, bin = 2 * pair;
    uint32_t row_sizes[2] = {}, earlier[2] = {};
    BlockScan<uint32_t> in_row{};
    if (in_earlier_tiles) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (bin + i < bins - 1) row_sizes[i] = sizes[bin + i];
        if (bin + i < bins) earlier[i] = in_earlier_tiles[bin + i];
      }
      in_row = block_scan(row_sizes[0] + row_sizes[1]);
    }
    __syncthreads();
    const uint32_t totals =
        pair < memory.pairs ? sum_over_warps<4>(memory.counters + pair, memory.pairs, warps) : 0;
    const uint32_t tile_sizes[2] = {totals & 0xffff, totals >> 16};
    const auto in_tile = block_scan(tile_sizes[0] + tile_sizes[1]);
    if (pair < memory.pairs) {
      const uint32_t starts[2] = {tile_start + in_tile.before, tile_start + in_tile.before + tile_sizes[0]};
      scan_over_warps<4>(memory.counters + pair, memory.pairs, warps, starts[0] | starts[1] << 16);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const uint32_t row = tiling.row_bins.quotient(bin + i);
        if (in_earlier_tiles) {
          memory.offsets[bin + i] = row_start + in_row.before + i * row_sizes[0] + earlier[i] - starts[i];
        } else {
          memory.offsets[bin + i] = -row * tiling.n.value();
          const bool has_size = bin + i < bins && bin + i + 1 < (row + 1) * tiling.row_bins.value();
          if (has_size) sizes[bin + i - row] = tile_sizes[i];
        }
      }
    }
    tile_start += in_tile.total;
    row_start += in_row.total;
    __syncthreads();
  }
}

template <class Id>
__global__ void __launch_bounds__(kMaxThreads)
    place_ids(GroupReader<Id> groups, GroupTiling tiling, int items, const uint32_t* counts, int32_t* order,
              int32_t* inverse, int32_t* sizes) {
  extern __shared__ uint32_t shared_words[];
  const GroupTile tile(tiling, blockIdx.x);
  const TileMemory memory(shared_words, tile.bins);
  const uint32_t lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, first = warp * items * kWarp + lane;
  const uint32_t n = tiling.n.value(), row_bins = tiling.row_bins.value();
  const int64_t row_offset = tile.first_row * n;
  const auto for_each_item = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kMaxItems; ++i) {
      if (i > 0 && i % kItemStep == 0 && i >= items) break;
      visit(i, first + i * kWarp);
    }
  };

  // Positions past the tile join its last bin, which leaves them last and in no size.
  uint32_t ranked[kMaxItems];  // a bin, and later below it the rank from 1 among the warp's ids of that bin
  groups.skip(row_offset + tile.begin);
#pragma unroll
  for (int i = 0; i < kMaxItems; ++i)
    ranked[i] = groups.group_at(first + i * kWarp, i < items ? tile.length : 0);
  uint32_t* own_pairs = memory.counters + warp * memory.pairs;
  for (uint32_t pair = lane; pair < memory.pairs; pair += kWarp) own_pairs[pair] = 0;
  __syncwarp();
  uint16_t* counters = reinterpret_cast<uint16_t*>(own_pairs);
  for_each_item([&](int i, uint32_t position) {
    const uint32_t bin = min(tiling.n.quotient(position) * row_bins + ranked[i], tile.bins - 1);
    ranked[i] = bin << 16 | count_in_lane_order(counters, bin, lanes_with_same_bin(bin, tile.bins));
  });

  sum_counters(memory, tiling, tile.bins, counts ? counts + int64_t{blockIdx.x} * tile.bins : nullptr,
               sizes + tile.first_row * (row_bins - 1));

  inverse += row_offset + tile.begin;
  for_each_item([&](int i, uint32_t position) {
    const uint32_t bin = ranked[i] >> 16, place = counters[bin] + (ranked[i] & 0xffff) - 1;
    const uint32_t in_row = place + memory.offsets[bin];
    if (position < tile.length) {
      memory.sorted[place] = bin << 16 | position;
      inverse[position] = in_row;
    }
  });
  __syncthreads();
  order += row_offset;
#pragma unroll kItemStep
  for (uint32_t place = threadIdx.x; place < tile.length; place += blockDim.x) {
    const uint32_t entry = memory.sorted[place], row_start = tiling.n.quotient(place) * n;
    order[row_start + place + memory.offsets[entry >> 16]] = tile.begin + (entry & 0xffff) - row_start;
  }
}

// The most warps whose counters and ids fit in shared memory.
int64_t most_warps(const GroupBy& p, int64_t bins) {
  const int room = with_word(p.ids.bytes, []<class Id>(Id) { return shared_room(place_ids<Id>); });
  const int64_t fixed = TileMemory::bytes(bins, 0, 0),
                each = TileMemory::bytes(bins, 1, kMaxWarpTile) - fixed;
  return std::min<int64_t>((room - fixed) / each, kMaxThreads / kWarp);
}

GroupTiling choose_tiling(const GroupBy& p, int64_t blocks_to_fill_gpu) {
  const int64_t row_bins = p.groups + 1;
  const bool fits_short_tiles =
      p.scratch.fits([&](Workspace& w) { carve_counts(p.rows, p.n, p.groups, shortest_tile(p.groups), w); });
  const int64_t longest = std::min<int64_t>(kMaxTile, most_warps(p, row_bins) * kMaxWarpTile);
  const int64_t shortest = std::min(fits_short_tiles ? shortest_tile(p.groups) : kPortableTile, longest);
  const auto tiling = [&](int64_t rows_in_tile, int64_t length) {
    return GroupTiling{p.rows,
                       Divisor<uint32_t>(p.n),
                       Divisor<uint32_t>(row_bins),
                       uint32_t(ceil_div(p.n, length)),
                       uint32_t(rows_in_tile),
                       uint32_t(length)};
  };
  // Rows share a tile only in a block of one warp, since every warp needs counters for all of the tile's
  // rows.
  const int64_t rows_in_tile =
      std::min({kMaxWarpTile / p.n, kMaxSharedRowBins / row_bins, p.rows / blocks_to_fill_gpu});
  if (take_path("group_by.shared_tile", rows_in_tile > 1)) return tiling(rows_in_tile, rows_in_tile * p.n);
  if (take_path("group_by.one_tile", p.n <= longest) || p.n <= shortest) return tiling(1, p.n);
  note_path("group_by.tiles");
  const int64_t tiles = std::max({ceil_div(p.n, longest), blocks_to_fill_gpu / p.rows, int64_t{2}});
  return tiling(1, std::max(round_up(ceil_div(p.n, tiles), kMaxWarpTile), shortest));
}

}  // namespace

void group_by_counting(const GroupBy& p, Stream stream) {
  const int64_t blocks_to_fill_gpu = kBlocksPerMultiprocessor * multiprocessors();
  const GroupTiling tiling = choose_tiling(p, blocks_to_fill_gpu);
  const int64_t tiles = tiling.tiles(), bins = tiling.bins();
  // Few tiles want all the warps they can use. Many want fewer, which have fewer counters to sum.
  const int wanted_items = tiles > blocks_to_fill_gpu ? kMaxItems : kItemStep;
  const int64_t for_bins = tiles > blocks_to_fill_gpu ? 1 : ceil_div(bins, kMaxWarpTile / 2);
  const int warps =
      std::min(std::max(ceil_div(tiling.length, wanted_items * kWarp), for_bins), most_warps(p, bins));
  const int items = round_up(ceil_div(tiling.length, warps * kWarp), kItemStep);
  Workspace scratch = p.scratch;
  uint32_t* counts = carve_counts(p.rows, p.n, p.groups, tiling.length, scratch);
  with_word(p.ids.bytes, [&]<class Id>(Id) {
    const GroupReader<Id> groups(p);
    if (counts) {
      launch(count_tiles<Id>, {tiles, kCountThreads, 4 * bins}, stream, groups, tiling, counts);
      const int threads = std::min<int64_t>(
          round_up(ceil_div(tiling.tiles_in_row, kItemStep) * kColumns, kWarp), kMaxThreads);
      launch(sum_over_tiles, {p.rows * ceil_div(bins, kColumns), threads}, stream, tiling, counts, p.sizes);
    }
    launch(place_ids<Id>, {tiles, warps * kWarp, TileMemory::bytes(bins, warps, tiling.length)}, stream,
           groups, tiling, items, counts, p.order, p.inverse, p.sizes);
  });
}

}  // namespace gatherops::grouping
