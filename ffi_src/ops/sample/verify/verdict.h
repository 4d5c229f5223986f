// What is kept of a row, and how a draft is judged by that. p is the target's distribution, and q the
// drafter's.
#pragma once

#include "ops/sample/filters.h"

namespace gatherops::sampling {

// With the row's logits, this gives the probability of any token. By default it is that of a void row.
struct Distribution {
  Rank cut = 0;
  Weights weights{};
  float per_weight = 0;  // the reciprocal of the kept tokens' weight
  float of_draft = 0;    // the probability of the row's draft, or 0 if there is none
  int32_t token = -1;    // drawn from a row of the target

  GATHEROPS_HD bool is_void() const { return cut == 0; }

  GATHEROPS_HD float operator()(float logit, uint32_t position) const {
    return pick(rank_of(logit, position) < cut, weights(logit) * per_weight, 0);
  }
};

enum class Verdict {
  kAccepted,
  kRejected,  // the last token is drawn from the residual max(p - q, 0), or from p if rounding leaves none
  kEnded,     // there is nothing to judge, and the last token is drawn from p unless that is void
};

// `q` is the drafter's probability of the draft, or 0 if there is none.
GATHEROPS_HD Verdict judge(const Distribution& target, float q, uint32_t random_bits) {
  if (target.is_void() || q == 0) return Verdict::kEnded;
  return (random_bits + 0.5) * 0x1p-32 * q < target.of_draft ? Verdict::kAccepted : Verdict::kRejected;
}

}  // namespace gatherops::sampling
