// How the leader finds a row's cut, and the weight that each tile keeps.
//
// It splits the row at a bracket: the tokens above it are summed, and those inside it become candidates.
// Where few tokens stay, the bracket begins at the maximum and only the chunks that reach it are read.
// Otherwise that takes a pass. The cut is then selected among the listed candidates, or counted off if they
// are all equal; a short list is sorted. Should the bracket miss the cut or overflow the list, passes of a
// radix select find another.
//
// Each choice rests on the whole row alone, so it is the same however many blocks share that.
#pragma once

#include "ops/sample/cuda/estimate.cuh"
#include "ops/sample/cuda/list.cuh"
#include "ops/sample/cuda/passes.cuh"
#include "ops/sample/cuda/short_list.cuh"

namespace gatherops::sampling {

// The position in a tile at which the running sum of measure(logit, position) exceeds a threshold, or else
// the last that adds anything. It overwrites the list.
template <FloatType kType, class Measure>
__device__ __forceinline__ uint32_t position_in_tile(const Row<kType>& row, uint32_t tile, uint64_t threshold,
                                                     Measure measure) {
  const uint32_t first = tile * row.kTile, count = min(row.kTile, row.logits.n - first);
  uint64_t* values = list_memory<uint64_t>();
#pragma unroll 2
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x)
    values[i] = measure(row.logits[first + i], first + i);
  return first +
         block_crossing(values, count, [&](uint64_t total) { return min(threshold, total - 1); }).index;
}

template <FloatType kType>
class Search {
 public:
  __device__ explicit Search(const Row<kType>& row) : row_(row), top_(depth_of(row.weights.max)) {}

  // `total` is the row's weight, which is needed only for top_p without top_k. The bins are clear.
  __device__ Rank find_cut(const Filters& filters, float total) {
    const bool has_both = filters.top_k && filters.has_top_p();  // top_p is a share of what top_k alone keeps
    const Rank min_p_cut = filters.min_p_cut(row_.weights.max);
    Rank cut = has_both ? kNoCut : min_p_cut;

    const bool has_goal = filters.top_k || filters.has_top_p();
    Bracket bracket{end_of(cut), end_of(cut)};
    if (filters.top_k == 1 || (has_goal && top_ == 0)) {
      bracket = {top_, top_ + 1};
    } else if (filters.top_k && filters.top_k <= kMaxBoundedK && row_.chunks() >= kGroups) {
      bracket = {top_, min(depth_with_k_above(row_, filters.top_k) + 1, end_of(cut))};
    } else if (has_goal) {
      bracket = estimate(row_, filters.top_k, filters.top_k ? filters.top_k : (1 - filters.top_p) * total);
      if (has_both && filters.top_k <= row_.layout.capacity / 2) bracket.begin = top_;
      bracket = {min(bracket.begin, end_of(cut)), min(bracket.end, end_of(cut))};
    }

    Goal goal = filters.top_k ? Goal::of_count(filters.top_k) : Goal::of_share(filters.top_p, total);
    uint32_t at_most = kTooMany;  // tokens before the cut
    bool tries_chunks = true, needs_split = true;
#pragma unroll 1
    for (int misses = 0;;) {
      if (needs_split && !(tries_chunks && split_by_chunks(bracket.end))) {
        if (misses > 0) bracket = narrowed(bracket, goal, /*is_even=*/misses < 3);
        split_by_pass(bracket);
      }
      if (misses == 0 && at_most == kTooMany && lists_all() && listed() <= kShortList) {
        sort_short_list<kType>(listed());
        const bool is_complete = bracket_.end >= end_of(cut);
        const Rank found = has_goal ? cut_in_short_list(row_, listed(), filters, total, is_complete) : kNoCut;
        is_sorted_ = found != kUnsettled;
        if (is_sorted_) return min(found, min_p_cut);
      }
      if (!has_goal) return cut;
      const Rank found = settle(goal, cut, at_most, bracket);
      needs_split = found == kUnsettled;
      if (needs_split) {
        tries_chunks = misses++ == 0 && lists_all();
        // After a miss the bracket is the whole range. After an overflow it is as sure as it was.
        is_sure_ |= bracket.begin == top_ && bracket.end == end_of(cut);
        continue;
      }
      cut = min(cut, found);
      if (!(goal.count && has_both)) return cut;
      goal = Goal::of_share(filters.top_p, above_ + weight_inside(cut));
      cut = min(cut, min_p_cut);
      at_most = filters.top_k, misses = 0, is_sure_ = false;
    }
  }

  // Whether the list holds all tokens before the cut.
  __device__ bool lists_all() const {
    return bracket_.begin <= top_ && tally_.inside <= row_.layout.capacity;
  }
  __device__ uint32_t listed() const { return tally_.inside; }

  // Whether it does, and is short and sorted too.
  __device__ bool is_sorted() const { return is_sorted_; }

  // Calls add(tile, weight) for the candidates before the cut. `sums` has the weights of all other such
  // tokens.
  template <class Add>
  __device__ void for_each_kept(Rank cut, Add add) const {
    if (tally_.inside <= row_.layout.capacity) {
      const Key end = row_.key_of(cut);
      return for_each_listed(tally_.inside, [&](Key key) {
        if (key < end) add(row_.position_of(key) / row_.kTile, row_.fixed(row_.weights(row_.logit_of(key))));
      });
    }
    if (depth_in(cut) < tally_.first_depth) return;
    const float tied = logit_at(tally_.first_depth);
    const uint64_t weight = row_.fixed(row_.weights(tied));
    const uint32_t end =
        depth_in(cut) == tally_.first_depth ? position_in(cut) : row_.layout.tiles * row_.kTile;
#pragma unroll 1
    for (uint32_t tile = threadIdx.x; tile < end / row_.kTile; tile += blockDim.x)
      add(tile, weight * row_.counts()[tile]);
    uint32_t count = 0;
#pragma unroll 1
    for (uint32_t i = end - end % row_.kTile + threadIdx.x; i < end; i += blockDim.x)
      count += row_.logits[i] == tied;
    count = warp_sum(count);
    if (count && lane_index() == 0) add(end / row_.kTile, weight * count);
  }

 private:
  // The first depth that the cut drops altogether.
  __device__ static uint32_t end_of(Rank cut) { return depth_in(cut) + (position_in(cut) > 0); }

  __device__ bool split_by_chunks(uint32_t end) {
    const uint32_t count = list_from_chunks(row_, Bracket{top_, end}.least());
    if (count == kTooMany) return false;
#pragma unroll 1
    for (uint32_t tile = threadIdx.x; tile < row_.layout.tiles; tile += blockDim.x) row_.sums()[tile] = 0;
    bracket_ = {top_, end}, tally_ = {count}, above_ = 0;
    return true;
  }

  __device__ void split_by_pass(Bracket bracket) {
    __syncthreads();
    if (threadIdx.x == 0) shared<Tally>() = {};
    lead_pass(row_, {.kind = Pass::kSplit, .bracket = bracket});
    uint64_t above = 0;
#pragma unroll 1
    for (uint32_t tile = threadIdx.x; tile < row_.layout.tiles; tile += blockDim.x)
      above += row_.sums()[tile];
    bracket_ = bracket, tally_ = shared<Tally>(), above_ = row_.floating(block_total(above));
  }

  // The part of a bracket that holds the cut, if that does.
  __device__ Bracket narrowed(Bracket bracket, Goal goal, bool is_even) {
    if (row_.logits.n <= row_.layout.capacity || bracket.begin + 1 == bracket.end) return bracket;
    const float unit = goal.unit * max(row_.logits.n >> 11, 1u);  // all roundings together stay below 1e-6
    __syncthreads();
    clear(shared_bins(), 2 * Digits::kCount);
    lead_pass(row_, {.kind = Pass::kHistogram, .is_even = is_even, .unit = unit, .bracket = bracket});
    const uint64_t needed = goal.count ? goal.count : max(__float2ull_ru(goal.weight * unit), 1ull);
    const int bin =
        block_crossing(reinterpret_cast<const uint64_t*>(shared_bins()), Digits::kCount, [&](uint64_t) {
          return needed - 1;
        }).index;
    const Digits digits(bracket, is_even);
    is_sure_ |= bin > 0;
    return digits.bracket(bin < 0 ? digits.last() : bin);
  }

  // The cut for the goal, or any from `limit` on if that comes first. If the split does not settle it, it
  // gives kUnsettled, and sets `next` to a bracket that holds it. Against a sure bracket, a miss is only
  // rounding.
  __device__ Rank settle(Goal goal, Rank limit, uint32_t at_most, Bracket& next) {
    next = {top_, end_of(limit)};
    const bool is_above =
        goal.count ? tally_.above >= goal.count : above_ >= goal.weight && bracket_.begin > top_;
    if (end_of(limit) < bracket_.begin || (is_above && !is_sure_)) return kUnsettled;

    Rank cut;
    const float weight = goal.weight - above_;
    const auto threshold = [&](float unit) {
      return goal.count ? goal.count - tally_.above - 1 : max(__float2uint_ru(weight * unit), 1u) - 1;
    };
    if (tally_.inside <= row_.layout.capacity) {
      const Key begin = row_.key_of(rank_at(bracket_.begin)),
                end = row_.key_of(min(rank_at(bracket_.end), limit));
      cut = begin < end ? select_in_list(row_, tally_.inside, min(at_most, tally_.inside), begin, end,
                                         goal.unit, threshold(goal.unit))
                        : kNoCut;
    } else if (tally_.first_depth == tally_.last_depth) {
      cut = count_off_ties(threshold(__frcp_rn(row_.weights(logit_at(tally_.first_depth)))));
    } else {
      next = {tally_.first_depth, tally_.last_depth + 1};
      return kUnsettled;
    }
    if (cut < kNoCut) return cut;
    return is_sure_ || bracket_.end >= end_of(limit) ? rank_at(bracket_.end) : kUnsettled;
  }

  // The cut after the candidate of this index, where all are equal.
  __device__ Rank count_off_ties(uint32_t index) const {
    const auto tile = block_crossing(row_.counts(), row_.layout.tiles, [&](uint32_t) { return index; });
    if (tile.index < 0) return kNoCut;
    const float tied = logit_at(tally_.first_depth);
    const uint32_t position =
        position_in_tile(row_, tile.index, tile.excess, [&](float logit, uint32_t) { return logit == tied; });
    return rank_at(tally_.first_depth, position + 1);
  }

  __device__ float weight_inside(Rank cut) const {
    uint64_t sum = 0;
    for_each_kept(cut, [&](uint32_t, uint64_t weight) { sum += weight; });
    __syncthreads();
    return row_.floating(block_total(sum));
  }

  const Row<kType>& row_;
  const uint32_t top_;  // the depth of the maximum

  // Of the last split.
  Bracket bracket_;
  Tally tally_;
  float above_;           // the weight above the bracket
  bool is_sure_ = false;  // that the bracket holds the cut
  bool is_sorted_ = false;
};

}  // namespace gatherops::sampling
