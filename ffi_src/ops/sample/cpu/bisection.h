// Finds the cut of a row that lies in L1 by bisecting the depths. Each step is a pass without branches, and
// the 32 of them take less time than listing the candidates does in a short row.
#pragma once

#include <vector>

#include "base/cpu/vectors.h"
#include "engines/logits/cpu/row.h"
#include "ops/sample/filters.h"
#include "ops/sample/plan.h"

namespace gatherops::sampling {

class Bisection {
 public:
  // The cut of top_k and top_p, in a row that is not void.
  template <FloatType kType>
  Rank operator()(LogitRow<kType> row, const Filters& filters, float max) {
    keys_.resize(round_up(row.n, kPadding), INT32_MIN);
    measures_.resize(keys_.size());
    return vectorized([=, this, keys = keys_.data(), measures = measures_.data()] {
      const int n = row.n;
      for (int i = 0; i < n; ++i) keys[i] = key_at(depth_of(row[i]));
      Rank cut = kNoCut;
      if (filters.top_k) {
        std::fill_n(measures, n, 1);
        const bool is_few = take_path("cpu.sample.stepping", filters.top_k <= kMaxSteppedTopK);
        cut = is_few ? cut_after(filters.top_k, depth_of(max)) : cut_at(filters.top_k, depth_of(max), 1);
      }
      if (!filters.has_top_p()) return cut;

      // The weights become integers, in a unit that is a power of two and keeps their total below 2^31.
      const Weights weigh(filters.temperature, max);
      const int32_t tied = key_at(depth_in(cut)), ties_end = position_in(cut);
      constexpr int kRoughUnit = (1 << 30) / kMaxBisectedRow;
      uint32_t rough = 0, total = 0;
      for (int i = 0; i < n; ++i) {
        const float weight = pick(keys[i] > tied - (i < ties_end), weigh(row[i]), 0);
        measures[i] = std::bit_cast<uint32_t>(weight), rough += int32_t(weight * kRoughUnit);
      }
      const float unit = float(kRoughUnit) * (1 << (31 - std::bit_width(rough + 2 * n)));
      for (int i = 0; i < n; ++i)
        total += measures[i] = int32_t(std::bit_cast<float>(measures[i]) * unit + 0.5f);
      return cut_at(std::ceil(double{filters.top_p} * total), depth_of(max), unit);
    });
  }

 private:
  static constexpr int kPadding = 32;

  // Processors compare signed integers. A better logit has the larger key.
  static int32_t key_at(uint32_t depth) { return INT32_MAX - depth; }

  // The cut after the first token at which the running sum of the measures reaches `goal`.
  Rank cut_at(uint32_t goal, uint32_t top, uint32_t measure_at_top) const {
    const int32_t* keys = keys_.data();
    const uint32_t* measures = measures_.data();
    const size_t size = keys_.size() / kPadding * kPadding;
    uint32_t depth = goal > measure_at_top ? 0 : top, sum = 0;
    for (uint32_t bit = goal > measure_at_top ? 1u << 31 : 0; bit > 0; bit /= 2) {
      const int32_t bound = key_at(depth | bit);
      uint32_t above = 0;
#pragma GCC unroll 4
      for (size_t i = 0; i < size; ++i) above += measures[i] & -uint32_t(keys[i] > bound);
      const uint32_t falls_short = -uint32_t(above < goal);
      depth |= bit & falls_short, sum = std::max(sum, above & falls_short);
    }
    // That is the greatest depth above which the tokens fall short, so the goal is reached among its ties.
    return cut_among_ties(depth, goal - sum);
  }

  // The cut after `count` tokens. It steps down from one logit to the next, with a pass for each.
  Rank cut_after(uint32_t count, uint32_t top) const {
    const int32_t* keys = keys_.data();
    const size_t size = keys_.size() / kPadding * kPadding;
    uint32_t above = 0;
    for (int32_t key = key_at(top);;) {
      uint32_t reached = 0;
      int32_t next = INT32_MIN;
      for (size_t i = 0; i < size; ++i) {
        const int32_t is_passed = -int32_t(keys[i] >= key);
        reached -= is_passed, next = std::max(next, keys[i] ^ ((keys[i] ^ INT32_MIN) & is_passed));
      }
      if (reached >= count) return cut_among_ties(uint32_t{INT32_MAX} - key, count - above);
      above = reached, key = next;
    }
  }

  // The cut after the first token of this depth at which the running sum of their measures reaches `goal`.
  Rank cut_among_ties(uint32_t depth, uint32_t goal) const {
    const auto first = keys_.begin();
    auto tie = first;
    for (uint32_t sum = 0;
         tie = std::find(tie, keys_.end(), key_at(depth)), (sum += measures_[tie - first]) < goal;)
      ++tie;
    return std::min(rank_at(depth, tie - first + 1), kNoCut);
  }

  std::vector<int32_t> keys_;
  std::vector<uint32_t> measures_;
};

}  // namespace gatherops::sampling
