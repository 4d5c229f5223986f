// Ranks many tokens in one row. A block sorts a tile of the tokens, and takes a span of the row. Each logit
// finds its place among the tokens by bisection and is counted there, so that the running sums of the counts
// are the span's share of the ranks. The row is read once for each tile, from L2 after the first.
#include "engines/logits/cuda/row.cuh"
#include "engines/network/cuda/network.cuh"
#include "engines/scan/cuda/block_scan.cuh"
#include "ops/score/plan.h"
#include "ops/score/problem.h"

namespace gatherops {
namespace {

using namespace scoring;

constexpr int kItems = kRankTile / kRankThreads;

// For each of the orders, how many of the sorted tokens lie before it. There are fewer than `size` of those.
__device__ void count_before(const uint64_t* sorted, uint32_t size, const uint64_t (&orders)[kItems],
                             uint32_t (&counts)[kItems]) {
#pragma unroll
  for (uint32_t& count : counts) count = 0;
#pragma unroll 1
  for (uint32_t step = size / 2; step > 0; step /= 2) {
#pragma unroll
    for (int i = 0; i < kItems; ++i) counts[i] += sorted[counts[i] + step - 1] < orders[i] ? step : 0;
  }
}

__global__ void __launch_bounds__(kRankThreads)
    count_ahead(const __grid_constant__ RankTokens p, RankPlan plan) {
  __shared__ uint64_t sorted[kRankTile];
  __shared__ uint32_t bins[kRankTile];
  const uint32_t span = blockIdx.x % plan.spans, tile = blockIdx.x / plan.spans % plan.tiles;
  const uint32_t distinct = blockIdx.x / plan.spans / plan.tiles, first = threadIdx.x * kItems;
  const int64_t first_copy = int64_t{tile} * kRankTile;
  const uint32_t tokens = clamp(p.sharing.copies() - first_copy, 0, kRankTile);
  const uint32_t size = max(1u << (32 - __clz(tokens - 1)), uint32_t{kItems});

  uint64_t own[kItems], orders[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    own[i] = UINT64_MAX;
    if (first + i < tokens) {
      const int64_t row = p.sharing.row(distinct, first_copy + first + i);
      own[i] =
          p.order_of_token(load_logit(p.chosen, map_entry(p.chosen.map, row)), load_option(p.positions, row));
    }
    orders[i] = own[i];
  }
  sort_network(orders, size / kItems, sorted);
#pragma unroll
  for (int i = 0; i < kItems; ++i) sorted[first + i] = orders[i], bins[first + i] = 0;
  __syncthreads();

  // A logit is counted at the first token that comes after it.
  const int64_t start = map_entry(p.logits.map, p.sharing.row(distinct)) * p.logits.n;
  const uint32_t begin = span * plan.span, end = min(int64_t{begin} + plan.span, p.logits.n);
  const uint64_t last = sorted[tokens - 1];
  uint32_t places[kItems];
#pragma unroll 1
  for (uint32_t base = begin + threadIdx.x; base < end; base += kRankTile) {
    float logits[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i)
      logits[i] = load_logit(p.logits, start + min(base + i * kRankThreads, end - 1));
#pragma unroll
    for (int i = 0; i < kItems; ++i) orders[i] = order_of(logits[i], base + i * kRankThreads) + 1;
    count_before(sorted, size, orders, places);
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (base + i * kRankThreads < end && orders[i] <= last) atomicAdd(bins + places[i], 1);
    }
  }
  __syncthreads();

  uint32_t through[kItems], sum = 0;
#pragma unroll
  for (int i = 0; i < kItems; ++i) through[i] = sum += bins[first + i];
  const uint32_t before = block_scan<kRankThreads>(sum).before;
#pragma unroll
  for (int i = 0; i < kItems; ++i) bins[first + i] = before + through[i];
  __syncthreads();
  count_before(sorted, size, own, places);
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    if (first + i < tokens)
      atomicAdd(p.ranks + p.sharing.row(distinct, first_copy + first + i), bins[places[i]]);
  }
}

}  // namespace

void run(const RankTokens& p, Stream stream) {
  const int64_t distinct = p.rows / p.sharing.copies();
  const RankPlan plan(distinct, p.sharing.copies(), p.logits.n, multiprocessors());
  check(cudaMemsetAsync(p.ranks, 0, p.rows * sizeof(int32_t), stream));
  launch(count_ahead, {distinct * plan.tiles * plan.spans, kRankThreads}, stream, p, plan);
}

}  // namespace gatherops
