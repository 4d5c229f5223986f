// Finds the cut for one goal, which is a number of tokens for top_k and a weight for top_p.
//
// The row has been split at a bracket that most likely holds the cut, which is then selected among the
// candidates. Should the bracket miss the cut or overflow the list, a histogram of the row gives a better
// one, and the row is split again. Each choice rests on the whole row, however many blocks share it.
#pragma once

#include "ops/sample/cuda/split.cuh"

namespace gatherops::sampling {

// The cut comes after the first token at which the running count or weight reaches the goal.
struct Goal {
  uint32_t count;  // of tokens, or 0 if they are weighed
  float weight;
  float unit;  // a power of two that makes weights integers, by which the total becomes 2^31 to 2^32

  __device__ static Goal of_count(uint32_t count) { return {count, 0, 0}; }
  __device__ static Goal of_share(float share, float total) {
    const uint32_t exponent = __float_as_uint(1.01f * total) & 0x7f800000;  // with a margin for rounding
    return {0, share * total, __uint_as_float(((2 * 127 + 31u) << 23) - exponent)};
  }
};

// The cut among the candidates, which are listed or all equal. It is kNoCut if they don't reach the goal.
template <FloatType kType>
__device__ __forceinline__ Rank cut_among_candidates(const Split<kType>& split, Goal goal, Rank limit,
                                                     uint32_t at_most) {
  const Row<kType>& row = split.row();
  const auto& [bracket, tally, weight_above] = split;
  const float tied = logit_at(tally.first_depth),
              unit = split.is_listed() ? goal.unit : __frcp_rn(row.weights(tied));
  const uint32_t needed =
      goal.count ? goal.count - tally.above : max(__float2uint_ru((goal.weight - weight_above) * unit), 1u);
  if (split.is_listed()) {
    const Key begin = row.key_of(rank_at(bracket.begin)), end = row.key_of(min(rank_at(bracket.end), limit));
    if (begin >= end) return kNoCut;
    return select_in_list<kType>(tally.inside, min(at_most, tally.inside), begin, end, unit, needed - 1);
  }
  // Equal tokens rank by position, so they are counted off: first by tiles, and then within one.
  const auto tile = block_crossing(row.counts(), row.layout.tiles, [&](uint32_t) { return needed - 1; });
  if (tile.index < 0) return kNoCut;
  const auto is_tied = [&](float logit, uint32_t) { return logit == tied; };
  return rank_at(tally.first_depth, row.crossing_in_tile(tile.index, tile.excess, is_tied) + 1);
}

// Narrows a bracket to the bin of a histogram in which the goal is reached. The first bin also holds all that
// lies above the bracket. Any other is sure to hold the cut, and then this returns true.
template <FloatType kType>
__device__ __forceinline__ bool narrow(const Row<kType>& row, Bracket& bracket, Goal goal, bool is_even) {
  if (row.logits.n <= row.layout.capacity || bracket.begin + 1 == bracket.end) return false;
  const float unit = goal.unit * max(row.logits.n >> 11, 1u);  // all roundings together stay below 1e-6
  __syncthreads();
  clear(shared_bins(), 2 * Digits::kCount);
  lead_pass(row, {.kind = Pass::kHistogram, .is_even = is_even, .unit = unit, .bracket = bracket});
  const uint64_t needed = goal.count ? goal.count : max(__float2ull_ru(goal.weight * unit), 1ull);
  const auto* bins = reinterpret_cast<const uint64_t*>(shared_bins());
  const int bin = block_crossing(bins, Digits::kCount, [&](uint64_t) { return needed - 1; }).index;
  const Digits digits(bracket, is_even);
  bracket = digits.bracket(bin < 0 ? digits.last() : bin);
  return bin > 0;
}

// The cut for the goal, or `limit` if that comes first. It leaves the row split at a bracket that holds the
// result. `at_most` bounds the number of tokens before the limit. A low bound spares the selection a step.
template <FloatType kType>
__device__ __forceinline__ Rank cut_for(Goal goal, Rank limit, uint32_t at_most = kTooMany) {
  Split<kType>& split = shared<Split<kType>>();
  const Row<kType>& row = split.row();
  const auto& [bracket, tally, weight_above] = split;
  const Bracket whole{row.top, first_dropped_depth(limit)};
  // Sums in another order round differently. Once a bracket is known to hold the cut, a goal that seems to be
  // reached just outside it is therefore settled at its edge.
  bool is_sure = false;
#pragma unroll 1
  for (int attempt = 0;; ++attempt) {
    const bool is_reached_above =
        goal.count ? tally.above >= goal.count : weight_above >= goal.weight && bracket.begin > row.top;
    Bracket next = whole;
    if (bracket.begin <= whole.end && (is_sure || !is_reached_above)) {
      if (split.is_listed() || tally.first_depth == tally.last_depth) {
        const Rank cut = cut_among_candidates(split, goal, limit, at_most);
        if (cut < kNoCut) return min(cut, limit);
        if (is_sure || bracket.end >= whole.end) return min(rank_at(bracket.end), limit);
      } else {
        next = {tally.first_depth, tally.last_depth + 1};
      }
    }
    is_sure |= next.begin == whole.begin && next.end == whole.end;
    if (attempt == 0 && split.lists_all() && split.try_by_chunks(next.end)) continue;
    // Bins of even width suit real logits. Bins by depth come last, because they always make progress.
    is_sure |= narrow(row, next, goal, /*is_even=*/attempt < 2);
    split.by_pass(next);
  }
}

}  // namespace gatherops::sampling
