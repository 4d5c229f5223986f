// A counting sort. A block takes a tile of a row, and each of its warps a span of the tile with counters of
// its own. Summing the counters over groups, tiles and warps gives each warp the next place of every group.
// Rows of one tile take one launch. Longer ones first count every tile and sum over the tiles.
#include <bit>

#include "common/block_sum.cuh"
#include "common/paths.h"
#include "group_by/kernels.h"

namespace gatherops {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kBatch = 4;  // loads that a thread has in flight
constexpr int kCountThreads = 512;
constexpr int kStaticSharedBytes = 1024;    // at least what the kernels declare
constexpr int64_t kMaxOneLaunchRow = 8192;  // up to here one block is quicker than three launches
// Tiles are no longer than fills a few lines of `order` for each group, so that those fill while cached.
constexpr int64_t kTileIdsPerGroup = 32;
constexpr int kBlocksPerMultiprocessor = 2;

struct Tiling {
  uint32_t n, bins;  // the last bin holds the ids out of range
  uint32_t tiles, tile_length;

  __device__ int64_t row() const { return blockIdx.x / tiles; }
  __device__ uint32_t begin() const { return blockIdx.x % tiles * tile_length; }
  __device__ uint32_t end() const { return min(begin() + tile_length, n); }
};

// A warp calls visit(position, group) for 32 adjacent positions at a time. Those from `end` on have no group.
template <class Id, class Visit>
__device__ void for_each_id(const GroupReader<Id>& groups, int64_t row_offset, uint32_t begin, uint32_t end,
                            Visit visit) {
  const unsigned lane = threadIdx.x % kWarp;
#pragma unroll 1
  for (uint32_t first = begin; first < end; first += kBatch * kWarp) {
    uint32_t batch[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) batch[i] = groups[row_offset + min(first + i * kWarp + lane, end - 1)];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * kWarp < end) visit(first + i * kWarp + lane, batch[i]);
    }
  }
}

struct Span {
  uint32_t begin, end;
};

__device__ Span span_of_warp(const Tiling& tiling) {
  const uint32_t length = (tiling.tile_length + blockDim.x - 1) / blockDim.x * kWarp;
  const uint32_t begin = tiling.begin() + threadIdx.x / kWarp * length;
  return {begin, min(begin + length, tiling.end())};
}

template <class Id>
__device__ void count_span(const GroupReader<Id>& groups, int64_t row_offset, Span span, uint32_t* counters) {
  for_each_id(groups, row_offset, span.begin, span.end, [&](uint32_t position, uint32_t group) {
    if (position < span.end) atomicAdd(&counters[group], 1);
  });
}

// Writes `counts`, [rows, tiles, bins].
template <class Id>
__global__ void __launch_bounds__(kCountThreads)
    count_tiles(GroupReader<Id> groups, Tiling tiling, uint32_t* counts) {
  extern __shared__ uint32_t counters[];
  for (uint32_t bin = threadIdx.x; bin < tiling.bins; bin += kCountThreads) counters[bin] = 0;
  __syncthreads();
  count_span(groups, tiling.row() * tiling.n, span_of_warp(tiling), counters);
  __syncthreads();
  counts += int64_t{blockIdx.x} * tiling.bins;
  for (uint32_t bin = threadIdx.x; bin < tiling.bins; bin += kCountThreads) counts[bin] = counters[bin];
}

// Replaces each count by the sum over earlier tiles, and writes the sizes. A lane takes a bin, a warp a run
// of tiles.
__global__ void __launch_bounds__(kMaxThreads)
    sum_over_tiles(Tiling tiling, uint32_t* counts, int32_t* sizes) {
  __shared__ uint32_t run_sums[kMaxThreads / kWarp][kWarp];
  const unsigned lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;
  const uint32_t row_blocks = (tiling.bins + kWarp - 1) / kWarp, bin = blockIdx.x % row_blocks * kWarp + lane;
  const int64_t row = blockIdx.x / row_blocks;
  const uint32_t run = (tiling.tiles + warps - 1) / warps, begin = warp * run;
  const uint32_t end = bin < tiling.bins ? min(begin + run, tiling.tiles) : 0;
  uint32_t* column = counts + row * tiling.tiles * tiling.bins + bin;

  uint32_t sum = 0;
#pragma unroll 8
  for (uint32_t tile = begin; tile < end; ++tile) sum += column[tile * tiling.bins];
  run_sums[warp][lane] = sum;
  __syncthreads();
  uint32_t before = 0;
  for (unsigned earlier = 0; earlier < warp; ++earlier) before += run_sums[earlier][lane];
  if (warp == warps - 1 && bin < tiling.bins - 1) sizes[row * (tiling.bins - 1) + bin] = before + sum;
  for (uint32_t tile = begin; tile < end; tile += kBatch) {
    uint32_t batch[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) batch[i] = tile + i < end ? column[(tile + i) * tiling.bins] : 0;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (tile + i < end) column[(tile + i) * tiling.bins] = before;
      before += batch[i];
    }
  }
}

// The lanes of `among` whose group is this lane's.
__device__ unsigned lanes_of_group(uint32_t group, int group_bits, unsigned among) {
  constexpr int kMaxBits = std::bit_width(uint64_t{GroupBy::kMaxCountedGroups});
#pragma unroll
  for (int bit = 0; bit < kMaxBits; ++bit) {
    if (bit >= group_bits) break;
    const bool is_set = group >> bit & 1;
    const unsigned set = __ballot_sync(kAllLanes, is_set);
    among &= is_set ? set : ~set;
  }
  return among;
}

// `in_earlier_tiles` is null for rows of one tile, whose sizes are written here instead of read.
template <class Id>
__global__ void __launch_bounds__(kMaxThreads)
    place_ids(GroupReader<Id> groups, Tiling tiling, const uint32_t* in_earlier_tiles, int32_t* order,
              int32_t* inverse, int32_t* sizes) {
  extern __shared__ uint32_t counters[];  // [warps, bins]
  const uint32_t bins = tiling.bins, all_counters = blockDim.x / kWarp * bins, lane = threadIdx.x % kWarp;
  const int64_t row = tiling.row(), row_offset = row * tiling.n;
  const Span span = span_of_warp(tiling);
  uint32_t* next_place = counters + threadIdx.x / kWarp * bins;
  for (uint32_t bin = lane; bin < bins; bin += kWarp) next_place[bin] = 0;
  __syncwarp();
  count_span(groups, row_offset, span, next_place);

  sizes += row * (bins - 1);
  uint32_t in_earlier_bins = 0;
  for (uint32_t first = 0; first < bins; first += blockDim.x) {
    const uint32_t bin = first + threadIdx.x;
    uint32_t size = 0, place = 0;
    if (in_earlier_tiles) {
      if (bin < bins - 1) size = sizes[bin];
      if (bin < bins) place = in_earlier_tiles[int64_t{blockIdx.x} * bins + bin];
    }
    __syncthreads();
    if (!in_earlier_tiles && bin < bins - 1) {
      for (uint32_t i = bin; i < all_counters; i += bins) size += counters[i];
      sizes[bin] = size;
    }
    const BlockSum sum = block_sum(size);
    place += in_earlier_bins + sum.before;
    in_earlier_bins += sum.total;
    if (bin < bins) {
      for (uint32_t i = bin; i < all_counters; i += bins) {
        const uint32_t count = counters[i];
        counters[i] = place;
        place += count;
      }
    }
  }
  __syncthreads();

  const int group_bits = 32 - __clz(bins - 1);
  for_each_id(groups, row_offset, span.begin, span.end, [&](uint32_t position, uint32_t group) {
    const bool is_real = position < span.end;
    const unsigned peers = lanes_of_group(group, group_bits, __ballot_sync(kAllLanes, is_real));
    const uint32_t place = next_place[group] + __popc(peers & ((1u << lane) - 1));
    __syncwarp();
    if (peers >> lane == 1) next_place[group] = place + 1;
    __syncwarp();
    if (is_real) {
      order[row_offset + place] = position;
      inverse[row_offset + position] = place;
    }
  });
}

Tiling choose_tiling(const GroupBy& p) {
  const int64_t bins = p.groups + 1, max_tiles = GroupBy::max_tiles(p.n, p.groups);
  const int64_t to_fill_gpu = kBlocksPerMultiprocessor * multiprocessors() / p.rows;
  const int64_t to_stay_cached = ceil_div(p.n, std::max(kMaxOneLaunchRow, kTileIdsPerGroup * bins));
  const int64_t wanted = std::min(std::max(to_fill_gpu, to_stay_cached), max_tiles);
  const bool one_block = take_path("group_by.one_block", p.n <= kMaxOneLaunchRow || wanted == 1);
  const int64_t length =
      round_up(ceil_div(p.n, one_block ? 1 : std::min(std::max<int64_t>(wanted, 2), max_tiles)), kWarp);
  return {uint32_t(p.n), uint32_t(bins), uint32_t(ceil_div(p.n, length)), uint32_t(length)};
}

// Few tiles want all the warps they can use. Many want fewer, each with less work on counters for its ids.
int choose_warps(const Tiling& tiling, int64_t blocks) {
  const bool fills_gpu = blocks > kBlocksPerMultiprocessor * multiprocessors();
  const int64_t ids_per_warp =
      fills_gpu ? std::max<int64_t>(2 * tiling.bins, 4 * kBatch * kWarp) : kBatch * kWarp;
  const int64_t for_ids = ceil_div(tiling.tile_length, ids_per_warp),
                for_bins = ceil_div(tiling.bins, 8 * kWarp);
  const int64_t that_fit = (max_shared_bytes() - kStaticSharedBytes) / (4 * tiling.bins);
  return std::min<int64_t>({std::max(for_ids, fills_gpu ? 1 : for_bins), that_fit, kMaxThreads / kWarp});
}

}  // namespace

void group_by_counting(const GroupBy& p, Stream stream) {
  const Tiling tiling = choose_tiling(p);
  const int64_t blocks = p.rows * tiling.tiles, counter_bytes = 4 * tiling.bins;
  with_word(p.ids.bytes, [&]<class Id>(Id) {
    const GroupReader<Id> groups(p);
    uint32_t* counts = nullptr;
    if (tiling.tiles > 1) {
      take_path("group_by.tiles");
      counts = Workspace(p.scratch).take<uint32_t>(blocks * tiling.bins);
      launch(count_tiles<Id>, {blocks, kCountThreads, counter_bytes}, stream, groups, tiling, counts);
      const int threads = std::min<int>(ceil_div(tiling.tiles, kBatch) * kWarp, kMaxThreads);
      launch(sum_over_tiles, {p.rows * ceil_div(tiling.bins, kWarp), threads}, stream, tiling, counts,
             p.sizes);
    }
    const int warps = choose_warps(tiling, blocks);
    launch(place_ids<Id>, {blocks, warps * kWarp, warps * counter_bytes}, stream, groups, tiling, counts,
           p.order, p.inverse, p.sizes);
  });
}

}  // namespace gatherops
