// Finds a bracket that most likely holds the cut, from what the first pass has left. The search checks the
// bracket, so a wrong one costs only time.
#pragma once

#include "ops/sample/cuda/row.cuh"

namespace gatherops::sampling {

constexpr float kMargin = 1.75f;  // 3.5 deviations

// How far below the maximum the bins reach at most: in logits for top_k, in powers of two for top_p.
constexpr float kCountedSpan = 64, kWeighedSpan = 32;

// Brackets the cut from the sample, as Floyd and Rivest do to select. `target` is k, or the weight that top_p
// drops. The maximum is finite.
//
// The sample goes into a histogram of counts. For top_k, its running count from the top estimates the row's.
// For top_p, a few unsampled tokens at the top may hold most of the weight, so the sum runs from the bottom.
// Either sum is a Poisson variable in units of at most its last term. Its square root therefore has a
// deviation of at most half the root of that term.
template <FloatType kType>
__device__ __forceinline__ Bracket estimate(const Row<kType> row, bool counts, float target) {
  using Vector = LogitVector<kType>;
  constexpr int kRun = kBins / kScanThreads;
  const uint32_t shift = row.layout.sample_shift, words = ((row.chunks() - 1) >> shift) + 1;
  const float max = logit_at(row.top), scale = row.weights.scale * row.weights.factor;
  uint32_t *sample = list_memory<uint32_t>(), *bins = shared_bins();

  // The bins span half as much again as 32 of the sampled logits do.
  const uint32_t few = sample[lane_index() * ((row.logits.n / row.kChunk) >> shift) / kWarp];
  const float spread = max + warp_max_or_nan(-widen_logit<kType>(few));
  const float span =
      fminf(1.5f * spread, counts ? kCountedSpan : fminf(__fdividef(kWeighedSpan, scale), 1e30f));
  const float width = fmaxf(span * (1.0f / kBins), 1e-30f), per_logit = __frcp_rn(width);
  const uint32_t flip = counts ? 0 : kBins - 1;
#pragma unroll 1
  for (uint32_t word = 4 * threadIdx.x; word < words; word += 4 * blockDim.x) {
    const Vector vector = *reinterpret_cast<const Vector*>(sample + word);
#pragma unroll
    for (uint32_t i = 0; i < row.kSize; ++i) {
      // Adding 2^23 leaves the nearest integer in the low bits.
      const uint32_t bin = __float_as_uint(fmaf(max - vector[i], per_logit, 0x1p23f)) ^ 0x4b000000 ^ flip;
      atomicAdd(bins + (word + i / Vector::kPerWord < words ? min(bin, kBins) : kBins), 1);
    }
  }
  __syncthreads();

  __shared__ float warp_sums[kScanThreads / kWarp];
  __shared__ uint2 warp_bins[kScanThreads / kWarp];
  const bool scans = threadIdx.x < kScanThreads;  // a fixed number, so that the floats are added in one order
  float roots[kRun], sums[kRun], before;
  if (scans) {
    const float slope = counts ? 0 : -0.5f * width * scale;
    float sum = 0;
#pragma unroll
    for (uint32_t i = 0; i < kRun; ++i) {
      const uint32_t bin = threadIdx.x * kRun + i;
      roots[i] = exp2_weight(slope * (bin ^ flip));
      sums[i] = sum = fmaf(roots[i] * roots[i], bins[bin], sum);
    }
    const float through = warp_scan(sum);
    before = __shfl_up_sync(kAllLanes, through, 1);
    if (lane_index() == 0) before = 0;
    if (lane_index() == kWarp - 1) warp_sums[warp_index()] = through;
  }
  __syncthreads();
  if (scans) {
#pragma unroll
    for (uint32_t warp = 0; warp + 1 < kScanThreads / kWarp; ++warp)
      before += warp < warp_index() ? warp_sums[warp] : 0;
    const float root = __fsqrt_rn(__fdividef(target, row.kChunk / Vector::kPerWord << shift));
    uint32_t may = kBins - 1, must = kBins - 1;  // the first bins by which the target may and must be reached
#pragma unroll
    for (int i = kRun - 1; i >= 0; --i) {
      const float low = fmaxf(root - kMargin * roots[i], 0), high = root + kMargin * roots[i];
      if (before + sums[i] >= low * low) may = threadIdx.x * kRun + i;
      if (before + sums[i] >= high * high) must = threadIdx.x * kRun + i;
    }
    const uint2 found{warp_min(may), warp_min(must)};
    if (lane_index() == 0) warp_bins[warp_index()] = found;
  }
  __syncthreads();
  uint32_t may = kBins, must = kBins;
#pragma unroll
  for (const uint2& found : warp_bins) may = min(may, found.x), must = min(must, found.y);
  const float first = counts ? may : must ^ flip, last = counts ? must : may ^ flip;
  return {depth_of(fminf(fmaf(0.6f - first, width, max), max)), depth_of(fmaf(-0.6f - last, width, max)) + 1};
}

constexpr uint32_t kGroups = 256, kGroupSets = kGroups / kWarp, kMaxBoundedK = kGroups / 2;

// A depth down to which at least k tokens lie, for a small k in a row that has a chunk for each group.
//
// The chunks are dealt out to 256 groups, and the groups to 8 sets. Each set has k / 8 tokens down to the
// (k / 8)-th best of its groups' bests, rounded up. So all sets together have k down to the deepest of those.
template <FloatType kType>
__device__ __forceinline__ uint32_t depth_with_k_above(const Row<kType>& row, uint32_t k) {
  using Vector = LogitVector<kType>;
  constexpr uint32_t kSize = Vector::kSize, kVectors = kGroups / kSize;
  static_assert(kThreadStep % kVectors == 0, "a thread must meet the same groups in every step");
  const Vector* bests = reinterpret_cast<const Vector*>(row.bests());
  uint32_t *heights = shared_bins(), *bound = heights + kGroups;  // a height is the complement of a depth
  if (const uint32_t vectors = row.chunks() / kSize; threadIdx.x < vectors) {
    Vector best = bests[threadIdx.x];
#pragma unroll 1
    for (uint32_t i = threadIdx.x + blockDim.x; i < vectors; i += blockDim.x) {
      const Vector other = bests[i];
#pragma unroll
      for (int j = 0; j < 4; ++j) best.words[j] = Vector::max_of_words(best.words[j], other.words[j]);
    }
#pragma unroll
    for (uint32_t i = 0; i < kSize; ++i)
      atomicMax(heights + i * kVectors + threadIdx.x % kVectors, ~depth_of(best[i]));
  }
  __syncthreads();
#pragma unroll 1
  for (uint32_t set = warp_index(); set < kGroupSets; set += warp_count()) {
    const uint32_t group = lane_index() * kGroupSets + set,
                   own = heights[group % kSize * kVectors + group / kSize];
    uint32_t higher = 0;
#pragma unroll 8
    for (int lane = 0; lane < kWarp; ++lane) higher += __shfl_sync(kAllLanes, own, lane) > own;
    const uint32_t depth = warp_max(higher * kGroupSets < k ? ~own : 0);
    if (lane_index() == 0) atomicMax(bound, depth);
  }
  __syncthreads();
  return *bound;
}

// The bracket for top_k, or else for top_p, which reaches no further than depth `end`. `total` is the row's
// weight, which is needed only in the second case. The bins must be clear.
template <FloatType kType>
__device__ __forceinline__ Bracket likely_bracket(const Row<kType>& row, const Filters& filters, uint32_t end,
                                                  float total) {
  const uint32_t k = filters.top_k;
  if (!k && !filters.has_top_p()) return {end, end};
  if (k == 1 || row.top == depth_of(kInfinity)) return {row.top, row.top + 1};
  if (k && k <= kMaxBoundedK && row.chunks() >= kGroups)
    return {row.top, min(depth_with_k_above(row, k) + 1, end)};
  Bracket bracket = estimate(row, k, k ? k : (1 - filters.top_p) * total);
  // If all that top_k keeps fits in the list, the same split serves top_p afterwards.
  if (k && filters.has_top_p() && k <= row.layout.capacity / 2) bracket.begin = row.top;
  return {min(bracket.begin, end), min(bracket.end, end)};
}

}  // namespace gatherops::sampling
