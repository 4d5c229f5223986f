// What the options of a row mean, in terms of the order of `top_k`. Every filter keeps a prefix of that
// order, so what stays is settled by one rank, the cut: the tokens of lower rank stay.
#pragma once

#include <algorithm>
#include <cfloat>

#include "engines/logits/order.h"
#include "engines/logits/weights.h"

namespace gatherops::sampling {

// A token's rank is its depth and then its position, so a better token has a lower rank.
using Rank = uint64_t;

GATHEROPS_HD constexpr Rank rank_at(uint32_t depth, uint32_t position = 0) {
  return Rank{depth} << 32 | position;
}
GATHEROPS_HD Rank rank_of(float logit, uint32_t position) { return rank_at(depth_of(logit), position); }
GATHEROPS_HD uint32_t depth_in(Rank rank) { return rank >> 32; }
GATHEROPS_HD uint32_t position_in(Rank rank) { return static_cast<uint32_t>(rank); }

// The cut that drops only logits of -inf.
constexpr Rank kNoCut = rank_at(0xff000000);

// The least depth of which a cut keeps no token.
GATHEROPS_HD uint32_t first_dropped_depth(Rank cut) { return depth_in(cut) + (position_in(cut) > 0); }

// The cut that drops what lies more than `gap` below the maximum, after both are multiplied by the
// temperature's factor.
GATHEROPS_HD Rank cut_beyond(float gap, float max, const Temperature& temperature) {
  const double least = max - double{gap} * (1 / temperature.factor);
  if (!(least >= -FLT_MAX)) return kNoCut;
  const float nearest = static_cast<float>(least);
  // The maximum stays even where the processor reads a subnormal one as zero.
  return rank_at(std::max(depth_of(nearest) + (nearest >= least), depth_of(max) + 1));
}

struct Filters {
  Temperature temperature;
  uint32_t top_k;   // 0 if it is off
  float top_p;      // between 0 and 1, or 1 if it is off
  float min_p_gap;  // for cut_beyond, or infinity if min_p is off

  // At an infinite temperature every weight is 0 or 1, so any min_p, even 1, keeps what one half does.
  GATHEROPS_HD Filters(float t, int32_t k, float p, float m, uint32_t n)
      : temperature(t),
        top_k(k > 0 && uint32_t(k) < n ? k : 0),
        top_p(p < 1 ? p : 1),
        min_p_gap(m > 0 ? -logf(t == kInfinity ? 0.5f : m) * temperature.divisor : kInfinity) {
    if (temperature.is_zero || p <= 0 || m > 1 || k == 1) top_k = 1, top_p = 1, min_p_gap = 0;
  }

  GATHEROPS_HD bool has_top_p() const { return top_p < 1; }
  GATHEROPS_HD bool has_min_p() const { return min_p_gap < kInfinity; }
  GATHEROPS_HD Rank min_p_cut(float max) const {
    return has_min_p() ? cut_beyond(min_p_gap, max, temperature) : kNoCut;
  }
};

}  // namespace gatherops::sampling
