// The second kernel of verify judges the drafts by the rows' distributions, and writes the results.
//
// Several blocks share a request, and each judges it for itself. If a draft is rejected, their warps read
// that pair of rows once more and add up the residual of each tile. The last block to finish scans those
// sums, and then one tile. A tile's sum has a fixed order and the scans add integers, so the number of blocks
// changes no result.
#include "base/cuda/prefetch.cuh"
#include "engines/logits/cuda/row.cuh"
#include "ops/sample/cuda/team.cuh"
#include "ops/sample/verify/cuda/kernels.h"

namespace gatherops {
namespace sampling {
namespace {

constexpr int kThreads = kResidualWarps * kWarp;
static_assert(kThreads >= kScanThreads);

// A lane takes runs of adjacent logits, which are whole vectors of every type.
constexpr int kRun = 8, kLaneLogits = kResidualTile / kWarp;

__device__ __forceinline__ uint32_t offset_in_lane(int i) { return i / kRun * kRun * kWarp + i % kRun; }

using LaneValues = float[kLaneLogits];

// One model's row, and its distribution. The type is no template argument, since the models need not share
// it.
class ModelRow {
 public:
  __device__ ModelRow(const Logits& logits, uint32_t row, const Distribution& distribution)
      : data_(logits.data + map_entry(logits.map, row) * logits.n * bytes_of(logits.type)),
        n_(logits.n),
        type_(logits.type),
        weights_(distribution.weights),
        per_weight_(distribution.per_weight),
        border_(position_in(distribution.cut)),
        least_before_(logit_at(depth_in(distribution.cut))),
        least_after_(logit_at(depth_in(distribution.cut) - 1)) {}

  // A warp starts a tile on its way into L2.
  __device__ void prefetch(uint32_t tile) const {
    const uint32_t position = tile * kResidualTile + lane_index() * kLaneLogits;
    if (position < n_) prefetch_l2(data_ + size_t{position} * bytes_of(type_));
  }

  // A lane's logits of a tile, from `first` on.
  __device__ void load(uint32_t first, LaneValues& logits) const {
    if (type_ == FloatType::kF16) return load_as<FloatType::kF16>(first, logits);
    if (type_ == FloatType::kBF16) return load_as<FloatType::kBF16>(first, logits);
    load_as<FloatType::kF32>(first, logits);
  }

  __device__ bool keeps_all() const { return least_before_ == -kInfinity; }

  __device__ bool may_keep(const LaneValues& logits) const {
    float best = -kInfinity;
#pragma unroll
    for (const float logit : logits) best = fmaxf(best, logit);
    return best >= least_before_;
  }

  // The same as the distribution gives, but a comparison of floats takes fewer instructions than one of
  // ranks.
  __device__ float probability(float logit, uint32_t position) const {
    const float kept = __fmul_rn(weights_(logit), per_weight_);
    return logit >= (position < border_ ? least_before_ : least_after_) ? kept : 0;
  }

 private:
  template <FloatType kType>
  __device__ void load_as(uint32_t first, LaneValues& logits) const {
    constexpr int kSize = LogitVector<kType>::kSize;
    LogitVector<kType> vectors[kLaneLogits / kSize];
    const LogitRow<kType> row(reinterpret_cast<const LogitBits<kType>*>(data_), n_);
    row.load([&](int v) { return first + offset_in_lane(v * kSize); }, vectors);
#pragma unroll
    for (int i = 0; i < kLaneLogits; ++i) logits[i] = vectors[i / kSize][i % kSize];
  }

  const std::byte* data_;
  uint32_t n_;
  FloatType type_;
  Weights weights_;
  float per_weight_;
  uint32_t border_;  // the position at which the least logit that is kept changes
  float least_before_, least_after_;
};

// The rows of a rejected draft. Each block keeps them in `shared<Rejection>()`.
struct Rejection {
  ModelRow target, drafter;
  bool has_drafter;
  uint32_t draft;

  // Where the filters leave few tokens, most tiles of the drafter are never read.
  __device__ void prefetch(uint32_t tile) const {
    target.prefetch(tile);
    if (has_drafter && target.keeps_all()) drafter.prefetch(tile);
  }
};

// A request's first step whose draft is not accepted.
struct Stop {
  uint32_t request, step;
  Verdict verdict;

  __device__ uint32_t target_row(const Verify& p) const { return request * (p.length + 1) + step; }
  __device__ uint32_t drafter_row(const Verify& p) const { return request * p.length + step; }
};

__device__ __forceinline__ const Distribution* of_drafter(const Verify& p,
                                                          const Distribution* distributions) {
  return distributions + p.requests * (p.length + 1);
}

// Each lane of a warp judges a draft.
__device__ __forceinline__ Stop find_stop(const Verify& p, const Distribution* distributions,
                                          uint32_t request) {
  for (uint32_t base = 0;; base += kWarp) {
    Stop own{request, base + lane_index(), Verdict::kEnded};
    if (own.step < p.length) {
      const float q = p.has_drafter() ? of_drafter(p, distributions)[own.drafter_row(p)].of_draft
                                      : p.draft(request, own.step) >= 0;
      const uint32_t row = own.target_row(p);
      own.verdict = judge(distributions[row], q, load_option(p.random_bits, row + 1));
    }
    if (const uint32_t stops = __ballot_sync(kAllLanes, own.verdict != Verdict::kAccepted)) {
      const int lane = __ffs(stops) - 1;
      return {request, base + lane, static_cast<Verdict>(__shfl_sync(kAllLanes, int(own.verdict), lane))};
    }
  }
}

// Probabilities add up to about 1, and rounding up keeps the least of them positive.
__device__ __forceinline__ uint64_t fixed(float probability) { return __float2ull_ru(probability * 0x1p62f); }

// A warp adds up the residual of a tile. If there is any, it also stores that of each token in `each`, unless
// that is null. It is not inlined, so that the draw finds its instructions in the cache.
__device__ __noinline__ uint64_t residual_of_tile(uint32_t tile, uint64_t* each) {
  const Rejection& rejection = shared<Rejection>();
  const uint32_t first = tile * kResidualTile + lane_index() * kRun;
  LaneValues rest, logits;
  rejection.target.load(first, rest);
  if (!__any_sync(kAllLanes, rejection.target.may_keep(rest))) return 0;
  if (rejection.has_drafter) rejection.drafter.load(first, logits);
#pragma unroll
  for (int i = 0; i < kLaneLogits; ++i)
    rest[i] = rejection.target.probability(rest[i], first + offset_in_lane(i));
  if (rejection.has_drafter) {
#pragma unroll
    for (int i = 0; i < kLaneLogits; ++i)
      rest[i] = fmaxf(rest[i] - rejection.drafter.probability(logits[i], first + offset_in_lane(i)), 0);
  } else {
#pragma unroll
    for (int i = 0; i < kLaneLogits; ++i)
      rest[i] = first + offset_in_lane(i) == rejection.draft ? 0 : rest[i];
  }
  float sum = 0;
#pragma unroll
  for (const float one : rest) sum += one;
  if (each) {
#pragma unroll
    for (int i = 0; i < kLaneLogits; ++i) each[lane_index() * kRun + offset_in_lane(i)] = fixed(rest[i]);
  }
  return fixed(warp_sum(sum));
}

// Whether all the request's other blocks have got here. If so, this one sees what they have written.
__device__ __forceinline__ bool arrives_last(uint32_t* arrivals, uint32_t blocks) {
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    is_last = atomicAdd(arrivals, 1) == blocks - 1;
    __threadfence();
  }
  return any_in_block(is_last);
}

__global__ void __launch_bounds__(kThreads, resident_blocks(kThreads, kResidualResidents))
    judge_drafts(const __grid_constant__ Verify p, VerifyScratch scratch, uint32_t blocks) {
  const uint32_t request = blockIdx.x / blocks, block = blockIdx.x % blocks, tiles = scratch.tiles;
  const Stop stop = find_stop(p, scratch.distributions, request);
  const int32_t from_target = scratch.distributions[stop.target_row(p)].token;
  int32_t* tokens = p.tokens + int64_t{request} * (p.length + 1);
  if (block == 0) {
    for_each_index(p.length + 1, [&](uint32_t step) {
      if (step != stop.step) tokens[step] = step < stop.step ? p.draft(request, step) : -1;
    });
    if (threadIdx.x == 0) p.counts[request] = stop.step + (from_target >= 0);
    if (threadIdx.x == 0 && stop.verdict == Verdict::kEnded) tokens[stop.step] = from_target;
  }
  if (stop.verdict == Verdict::kEnded) return;

  // The warps each fill a part, so that their loads overlap.
  Rejection& rejection = shared<Rejection>();
  if (threadIdx.x == 0) {
    rejection.target = {p.target, stop.target_row(p), scratch.distributions[stop.target_row(p)]};
  } else if (threadIdx.x == kWarp && p.has_drafter()) {
    rejection.drafter = {p.drafter, stop.drafter_row(p),
                         of_drafter(p, scratch.distributions)[stop.drafter_row(p)]};
  } else if (threadIdx.x == 2 * kWarp) {
    rejection.has_drafter = p.has_drafter();
    if (!p.has_drafter()) rejection.draft = p.draft(request, stop.step);
  }
  const uint64_t u = uint64_t{load_option(p.random_bits, request * (p.length + 1))} << 32 | 1u << 31;
  __syncthreads();

  uint64_t* sums = scratch.sums + int64_t{request} * tiles;
  const uint32_t first_tile = block * kResidualWarps + warp_index(), warps = blocks * kResidualWarps;
  rejection.prefetch(first_tile);
#pragma unroll 1
  for (uint32_t tile = first_tile; tile < tiles; tile += warps) {
    rejection.prefetch(tile + warps);
    const uint64_t sum = residual_of_tile(tile, nullptr);
    if (lane_index() == 0) sums[tile] = sum;
  }
  if (!arrives_last(scratch.arrivals + request, blocks)) return;

  const auto tile = block_crossing(sums, tiles, [&](uint64_t total) { return __umul64hi(total, u); });
  int32_t token = from_target;
  if (tile.index >= 0) {
    __shared__ uint64_t each[kResidualTile];
    if (warp_index() == 0) residual_of_tile(tile.index, each);
    // Added one by one, the residual may stay just below the threshold. Then the last that has any is drawn.
    const auto within = [&](uint64_t total) { return min(tile.excess, total - 1); };
    token = tile.index * kResidualTile + block_crossing(each, kResidualTile, within).index;
  }
  if (threadIdx.x == 0) tokens[stop.step] = token;
}

}  // namespace
}  // namespace sampling

void run(const Verify& p, Stream stream) {
  using namespace sampling;
  Workspace workspace = p.scratch;
  const VerifyScratch scratch(workspace, p.requests, int64_t{p.length} * (1 + p.has_drafter()) + 1,
                              p.target.n);
  find_distributions(p, scratch, workspace, stream);
  const int64_t blocks = p.length > 0 ? residual_blocks(p.requests, scratch.tiles, multiprocessors()) : 1;
  launch(judge_drafts, {p.requests * blocks, kThreads}, stream, p, scratch, static_cast<uint32_t>(blocks));
}

}  // namespace gatherops
