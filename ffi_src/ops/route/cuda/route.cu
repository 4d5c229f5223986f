// A visit's row is its rank among its expert's visits, plus a prefix sum of the sizes of the earlier experts.
// Every block scans the sizes for itself. The ranks come in one of two ways.
//
// - Distribution counting, in one launch and without scratch. Each block counts all the ids, those before its
//   own tile apart, and ranks only that tile. It is chosen while reading the ids in every block costs less
//   than further launches.
// - From the order that group_by makes, which is read once. It is chosen for more visits or experts.
//
// Either way each element of the plan is written once.
#include "base/cuda/map_entry.cuh"
#include "base/paths.h"
#include "engines/rank/cuda/warp_rank.cuh"
#include "engines/scan/cuda/block_scan.cuh"
#include "ops/route/plan.h"
#include "ops/route/problem.h"

namespace gatherops {
namespace {

using namespace routing;

constexpr int kMaxThreads = 1024;

// One of the blocks that make an entry's plan.
class Planner {
 public:
  __device__ Planner(const Route& p, const Divisor<uint32_t>& blocks)
      : entry(blocks.quotient(blockIdx.x)),
        block(blocks.remainder(blockIdx.x)),
        experts(p.experts(entry ? map_entry(p.ids_map, entry) : 0,
                          entry ? map_entry(p.first_expert_map, entry) : 0)),
        p_(p),
        blocks_(blocks) {}

  // Calls f(i) for this thread's part of [begin, end), which all the entry's threads share.
  template <class F>
  __device__ void share(uint32_t begin, uint32_t end, F f) const {
#pragma unroll 1
    for (uint32_t i = begin + block * blockDim.x + threadIdx.x; i < end; i += blocks_.value() * blockDim.x)
      f(i);
  }

  // Links a visit to its row, given how many visits its expert had before it.
  __device__ void place(uint32_t visit, uint32_t first_row, uint32_t rank) const {
    const bool kept = rank < p_.capacity;
    p_.slots[entry * p_.n + visit] = kept ? int32_t(first_row + rank) : -1;
    if (kept) p_.visits[entry * p_.rows + first_row + rank] = visit;
  }

  __device__ bool owns(uint32_t expert) const {
    return expert < p_.num_experts && blocks_.remainder(expert) == block;
  }

  // Writes the size and the padding of each lane's expert, if this block owns it. Whole warps call it.
  __device__ void finish_expert(uint32_t expert, uint32_t count, uint32_t first_row) const {
    const bool is_own = owns(expert);
    const uint32_t size = p_.size_of(count), kept = min(count, p_.capacity);
    if (is_own) p_.sizes[entry * p_.num_experts + expert] = size;
#pragma unroll 1
    for (unsigned padded = __ballot_sync(kAllLanes, is_own && kept < size); padded; padded &= padded - 1) {
      const uint32_t begin = __shfl_sync(kAllLanes, first_row + kept, __ffs(padded) - 1);
      const uint32_t end = __shfl_sync(kAllLanes, first_row + size, __ffs(padded) - 1);
#pragma unroll 1
      for (uint32_t row = begin + threadIdx.x % kWarp; row < end; row += kWarp) mark_empty(row);
    }
  }

  __device__ void finish_rows(uint32_t used) const {
    share(used, p_.rows, [&](uint32_t row) { mark_empty(row); });
  }

  const int64_t entry;
  const uint32_t block;
  const LocalExperts experts;

 private:
  __device__ void mark_empty(uint32_t row) const { p_.visits[entry * p_.rows + row] = -1; }

  const Route& p_;
  const Divisor<uint32_t> blocks_;
};

// A thread has kItems ids under way at a time.
template <int kItems>
__global__ void __launch_bounds__(kMaxThreads)
    count_and_place(Divisor<uint32_t> blocks, uint32_t tile, const __grid_constant__ Route p) {
  // For each expert, and for the visits to none: its visits before the tile, and its other visits, which
  // later give way to its first row.
  extern __shared__ uint32_t earlier[];
  const uint32_t bins = p.num_experts + 1;
  uint32_t* others = earlier + bins;
  const Planner planner(p, blocks);
  const uint32_t begin = planner.block * tile, end = min(begin + tile, p.n);

  // A warp counts a chunk at a time. Each block begins at its own tile and wraps around, so that together
  // they fetch all ids at once.
  constexpr uint32_t kChunk = kItems * kWarp;
  const uint32_t chunks = (p.n + kChunk - 1) / kChunk;
  uint32_t ids[kItems], done = threadIdx.x / kWarp;
  const auto load = [&] {
    const uint32_t chunk = begin / kChunk + done,
                   first = min(chunk, chunk - chunks) * kChunk + threadIdx.x % kWarp;
    const int left = done < chunks ? p.n - first : 0;
    const int32_t* from = planner.experts.ids + first;
#pragma unroll
    for (int i = 0; i < kItems; ++i)
      ids[i] = i * kWarp < left ? from[i * kWarp] : planner.experts.id_of_none();
    return int(begin - first);
  };
  int before_tile = load();
  uint32_t id = planner.experts.ids[min(begin + threadIdx.x, end - 1)];
#pragma unroll 1
  for (uint32_t i = threadIdx.x; i < 2 * bins; i += blockDim.x) earlier[i] = 0;
  __syncthreads();
#pragma unroll 1
  while (true) {
#pragma unroll
    for (int i = 0; i < kItems; ++i)
      atomicAdd((i * kWarp < before_tile ? earlier : others) + planner.experts.of_id(ids[i]), 1);
    done += blockDim.x / kWarp;
    if (done >= chunks) break;
    before_tile = load();
  }

  uint32_t rows = 0;
#pragma unroll 1
  for (uint32_t own = threadIdx.x; own - threadIdx.x < p.num_experts; own += blockDim.x) {
    __syncthreads();
    const uint32_t count = own < p.num_experts ? earlier[own] + others[own] : 0;
    const auto sizes = block_scan(p.size_of(count));
    if (own < p.num_experts) others[own] = rows + sizes.before;
    if (planner.owns(own)) p.counts[planner.entry * p.num_experts + own] = count;
    planner.finish_expert(own, count, rows + sizes.before);
    rows += sizes.total;
  }
  planner.finish_rows(rows);

#pragma unroll 1
  for (uint32_t first = begin; first < end; first += blockDim.x) {
    const uint32_t visit = first + threadIdx.x;
    if (first > begin) id = planner.experts.ids[min(visit, end - 1)];
    const uint32_t expert = planner.experts.of_id(id);
    const unsigned peers = visit - threadIdx.x % kWarp < end ? __match_any_sync(kAllLanes, expert) : 0;
    uint32_t rank = 0;
    // The warps take turns at the counters.
#pragma unroll 1
    for (uint32_t turn = 0; turn * kWarp < min(end - first, blockDim.x); ++turn) {
      __syncthreads();
      if (turn == threadIdx.x / kWarp) rank = count_in_lane_order(earlier, expert, peers) - 1;
    }
    if (visit < end) planner.place(visit, others[expert], expert < p.num_experts ? rank : p.capacity);
  }
}

void route_by_counting(const Route& p, Stream stream) {
  const int64_t blocks = std::max<int64_t>(multiprocessors() / p.batch, 1);
  const int64_t tile = round_up(ceil_div(p.n, blocks), kWarp);
  const auto go = [&](auto items) {
    const int threads =
        clamp(round_up(std::max<int64_t>(ceil_div(p.n, items), p.num_experts), kWarp), kWarp, kMaxThreads);
    const Divisor<uint32_t> tiles(ceil_div(p.n, tile));
    launch(count_and_place<items>, {p.batch * tiles.value(), threads, 2 * 4 * (p.num_experts + 1)}, stream,
           tiles, uint32_t(tile), p);
  };
  with_items<4, 8>(ceil_div(p.n, kMaxThreads), go);
}

// Writes each visit's expert to the slots, where group_by reads it.
__global__ void __launch_bounds__(kMaxThreads)
    write_experts(Divisor<uint32_t> blocks, const __grid_constant__ Route p) {
  const Planner planner(p, blocks);
  planner.share(0, p.n,
                [&](uint32_t visit) { p.slots[planner.entry * p.n + visit] = planner.experts.of(visit); });
}

// Takes an expert for each thread at a time. Their visits are adjacent in the order.
__global__ void __launch_bounds__(kMaxThreads)
    place_grouped(Divisor<uint32_t> blocks, const int32_t* order, const __grid_constant__ Route p) {
  __shared__ uint32_t first_rows[kMaxThreads], first_places[kMaxThreads];
  const Planner planner(p, blocks);
  order += planner.entry * p.n;
  uint32_t rows = 0, places = 0;
#pragma unroll 1
  for (uint32_t first = 0; first < p.num_experts; first += blockDim.x) {
    const uint32_t own = first + threadIdx.x;
    const uint32_t count = own < p.num_experts ? p.counts[planner.entry * p.num_experts + own] : 0;
    const auto [before, total] = block_scan(uint64_t{p.size_of(count)} << 32 | count);
    first_rows[threadIdx.x] = rows + (before >> 32);
    first_places[threadIdx.x] = places + uint32_t(before);
    planner.finish_expert(own, count, first_rows[threadIdx.x]);
    __syncthreads();
    planner.share(places, places + uint32_t(total), [&](uint32_t place) {
      const uint32_t visit = order[place], expert = planner.experts.of(visit) - first;
      planner.place(visit, first_rows[expert], place - first_places[expert]);
    });
    rows += total >> 32;
    places += uint32_t(total);
  }
  planner.finish_rows(rows);
  planner.share(places, p.n, [&](uint32_t place) { planner.place(order[place], 0, p.capacity); });
}

void route_by_grouping(const Route& p, Stream stream) {
  Workspace scratch = p.scratch;
  const Grouped grouped(scratch, p.batch * p.n);
  const Divisor<uint32_t> blocks(
      std::min(ceil_div(p.n, kMaxThreads), ceil_div(2 * multiprocessors(), p.batch)));
  const Grid grid{p.batch * blocks.value(), kMaxThreads};
  if (p.first_expert) launch(write_experts, grid, stream, blocks, p);
  const IntArray experts{p.first_expert ? p.slots : p.ids};
  run(GroupBy{p.batch, p.n, p.num_experts, experts, grouped.order, grouped.inverse, p.counts, scratch},
      stream);
  launch(place_grouped, grid, stream, blocks, grouped.order, p);
}

}  // namespace

void run(const Route& p, Stream stream) {
  const bool can_count = p.num_experts <= kMaxCountedExperts;
  const bool has_scratch = p.scratch.bytes_left() >= p.batch * grouping_scratch(p.n, p.num_experts).least;
  if (take_path("route.grouping", has_scratch && p.n > kMaxCountedVisits) || !can_count)
    return route_by_grouping(p, stream);
  note_path("route.counting");
  route_by_counting(p, stream);
}

}  // namespace gatherops
