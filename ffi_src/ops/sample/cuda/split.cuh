// A row split at a bracket: the tokens above it are summed for each tile, those inside it are the candidates
// for the cut, and those below it are left out. The candidates are listed, if the list holds them all.
#pragma once

#include "ops/sample/cuda/list.cuh"
#include "ops/sample/cuda/passes.cuh"

namespace gatherops::sampling {

// The leader keeps it in `shared<Split>()`, and all its threads call these functions together.
template <FloatType kType>
struct Split {
  Bracket bracket;
  Tally tally;
  float weight_above;

  __device__ static const Row<kType>& row() { return shared<Row<kType>>(); }

  __device__ bool is_listed() const { return tally.inside <= row().layout.capacity; }
  __device__ bool lists_all() const { return is_listed() && bracket.begin <= row().top; }

  // Splits at the bracket from the maximum to `end`, without a pass. It fails if many chunks reach that.
  __device__ bool try_by_chunks(uint32_t end) {
    const uint32_t count = list_from_chunks<kType>(logit_at(end - 1));
    if (count == kTooMany) return false;
    for_each_index(row().layout.tiles, [&](uint32_t tile) { row().sums()[tile] = 0; });
    if (threadIdx.x == 0) *this = {{row().top, end}, {count}, 0};
    __syncthreads();
    return true;
  }

  __device__ void by_pass(Bracket at) {
    __syncthreads();
    if (threadIdx.x == 0) shared<Tally>() = {};
    lead_pass(row(), {.kind = Pass::kSplit, .bracket = at});
    const float above = row().total_of_tiles();
    if (threadIdx.x == 0) bracket = at, tally = shared<Tally>(), weight_above = above;
    __syncthreads();
  }

  // Calls add(tile, weight) for the candidates before a cut. If they are not listed, they are all equal.
  template <class Add>
  __device__ void weigh_candidates(Rank cut, Add add) const {
    if (is_listed()) {
      return for_each_listed(tally.inside, [&, end = row().key_of(cut)](Key key) {
        if (key < end) add(row().position_of(key) / row().kTile, row().fixed_weight(row().logit_of(key)));
      });
    }
    if (depth_in(cut) < tally.first_depth) return;
    const float tied = logit_at(tally.first_depth);
    const uint64_t weight = row().fixed_weight(tied);
    const uint32_t end =
        depth_in(cut) == tally.first_depth ? position_in(cut) : row().layout.tiles * row().kTile;
    for_each_index(end / row().kTile, [&](uint32_t tile) { add(tile, weight * row().counts()[tile]); });
    uint32_t count = 0;
    row().read_each(end - end % row().kTile, end, [&](float logit, uint32_t) { count += logit == tied; });
    count = warp_sum(count);
    if (count && lane_index() == 0) add(end / row().kTile, weight * count);
  }

  // The weight of all tokens before a cut that lies in the bracket.
  __device__ float total_before(Rank cut) const {
    uint64_t sum = 0;
    weigh_candidates(cut, [&](uint32_t, uint64_t weight) { sum += weight; });
    __syncthreads();
    return weight_above + row().floating(block_total(sum));
  }
};

}  // namespace gatherops::sampling
