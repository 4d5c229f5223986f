// The tokens that a row keeps, and what a kernel can do with them. The steps for a row are:
//   1. The whole team runs `summarise`. All blocks but the leader then call `join_pass` until it is false.
//   2. The leader constructs a `Kept`, which brackets the cut, splits the row there, and finds the cut.
//   3. It may ask for the cut and the total weight, and then either draws a token or writes the filtered row.
#pragma once

#include "ops/sample/cuda/bracket.cuh"
#include "ops/sample/cuda/cut.cuh"
#include "ops/sample/cuda/short_list.cuh"

namespace gatherops::sampling {

struct Draw {
  uint32_t position;
  float log_prob;
};

// Every thread of the leader holds a copy, and all of them call its functions together.
template <FloatType kType>
class Kept {
 public:
  // The request lies in shared memory, as the row does. A void row keeps everything, and can only be written.
  __device__ Kept(Row<kType>& row, const Request& request) : row_(row), split_(shared<Split<kType>>()) {
    const float max = row_max();
    const Weights weights(request.filters.temperature, max);
    if (threadIdx.x == 0) row.top = depth_of(max), row.weights = weights;
    if (request.weighs) rescale_sums(weights);
    __syncthreads();
    is_void_ = gatherops::is_void(max);
    cut_ = is_void_ ? kNoCut : request.filters.min_p_cut(max);
    if (request.selects && !is_void_) apply(request.filters, request.weighs ? total() : 0);
  }

  __device__ bool is_void() const { return is_void_; }
  __device__ Rank cut() const { return cut_; }

  // The weight of the kept tokens, in units of the best one's. The request must draw or weigh. Call it
  // at most once, and before a draw, which overwrites the list and the tiles' sums.
  __device__ float total() const { return is_split_ ? split_.total_before(cut_) : row_.total_of_tiles(); }

  // Scans the kept weights in order of position, up to `u / 2^64` of their total. The first thread gets the
  // result. It needs no pass, so the team may have been dismissed. A row's later draws must say so.
  __device__ Draw draw(uint64_t u, bool is_first = true) const {
    if (is_sorted_) {
      if (warp_index() > 0) return {};
      const Reach reach = reach_in<kType>(by_position(), split_.tally.inside, row_.key_of(cut_), 0, u);
      const Key key = by_position()[reach.index];
      return {row_.position_of(key), log_prob(row_.logit_of(key), reach.total)};
    }
    if (is_split_ && is_first) {
      __syncthreads();
      split_.weigh_candidates(
          cut_, [&](uint32_t tile, uint64_t weight) { atomic_add_wide(row_.sums() + tile, weight); });
    }
    const auto tile =
        block_crossing(row_.sums(), row_.layout.tiles, [&](uint64_t total) { return __umul64hi(total, u); });
    const uint32_t position = row_.crossing_in_tile(tile.index, tile.excess, [&](float logit, uint32_t at) {
      return rank_of(logit, at) < cut_ ? row_.fixed_weight(logit) : 0;
    });
    return {position, log_prob(row_.logits[position], tile.total)};
  }

  // Writes the row with -inf for the dropped tokens, and dismisses the team. If all kept tokens are listed,
  // the team writes only -inf, and the leader then copies them. A key would not tell the zeros apart.
  __device__ void write_and_dismiss(LogitBits<kType>* out) const {
    const bool scatters = is_split_ && split_.lists_all();
    lead_pass(row_, {.kind = Pass::kWrite, .cut = scatters ? 0 : cut_, .out = out});
    Cluster::arrive();
    for_each_listed(scatters ? split_.tally.inside : 0, [&, end = row_.key_of(cut_)](Key key) {
      if (key < end) out[row_.position_of(key)] = row_.logits.data[row_.position_of(key)];
    });
  }

 private:
  // Lowers the cut, which so far is that of min_p. `row_total` is known only for top_p without top_k.
  __device__ void apply(const Filters& filters, float row_total) {
    const bool has_both = filters.top_k && filters.has_top_p();
    const Rank min_p_cut = cut_;
    const Rank limit = has_both ? kNoCut : min_p_cut;  // top_p is a share of what top_k alone keeps
    const Bracket bracket = likely_bracket(row_, filters, first_dropped_depth(limit), row_total);
    if (!split_.try_by_chunks(bracket.end)) split_.by_pass(bracket);
    is_split_ = true;

    if (split_.lists_all() && split_.tally.inside <= kShortList) {
      const bool is_complete = split_.bracket.end >= first_dropped_depth(limit);
      const Rank cut = cut_in_short_list(row_, split_.tally.inside, filters, row_total, is_complete);
      is_sorted_ = cut != kUnsettled;
      cut_ = min(cut, min_p_cut);
      if (is_sorted_) return;
    }

    // First top_k and then top_p, in a loop so that the second finds its instructions in the cache.
#pragma unroll 1
    for (int step = !filters.top_k; step <= filters.has_top_p(); ++step) {
      const bool follows = step && has_both;
      const Goal goal =
          step ? Goal::of_share(filters.top_p, follows ? total() : row_total) : Goal::of_count(filters.top_k);
      cut_ = cut_for<kType>(goal, step ? min(cut_, min_p_cut) : limit, follows ? filters.top_k : kTooMany);
    }
  }

  // The first pass has left two floats in each tile's sum: its maximum, and its weight relative to that.
  __device__ float row_max() const {
    float max = -kInfinity;
    for_each_index(row_.layout.tiles,
                   [&](uint32_t tile) { max = max_or_nan(max, __uint_as_float(row_.sums()[tile] >> 32)); });
    return warp_max_or_nan(from_warps(warp_max_or_nan(max), -kInfinity));
  }

  // Makes the tiles' weights relative to the row's maximum.
  __device__ void rescale_sums(Weights weights) const {
    for_each_index(row_.layout.tiles, [&](uint32_t tile) {
      uint64_t& sum = row_.sums()[tile];
      sum = row_.fixed(__uint_as_float(uint32_t(sum)) * weights(__uint_as_float(sum >> 32)));
    });
  }

  __device__ float log_prob(float logit, uint64_t total) const {
    return row_.weights.exponent(logit) * kLn2 - logf(row_.floating(total));
  }

  const Row<kType>& row_;
  Split<kType>& split_;
  Rank cut_;
  bool is_void_, is_split_ = false;
  bool is_sorted_ = false;  // the short list has settled the cut, and holds the kept tokens in order
};

}  // namespace gatherops::sampling
