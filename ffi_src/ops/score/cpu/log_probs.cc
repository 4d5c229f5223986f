// The log-probabilities of tokens, one after the other.
#include "engines/logits/cpu/softmax.h"
#include "ops/score/problem.h"

namespace gatherops {

void run(const TokenLogProbs& p, const ThreadPool& pool) {
  with_logit_type(p.chosen.type, [&]<FloatType kType>(FloatTypeConstant<kType>) {
    pool.for_ranges(p.rows, 4 * kWeightCost, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const float temperature = p.temperature[row];
        const KeepSubnormals subnormals(temperature);
        const Softmax softmax(p.max[row], p.log_sum[row], temperature);
        p.log_probs[row] = softmax.log_prob(LogitRow<kType>(p.chosen, row)[0], p.follows_best[row]);
      }
    });
  });
}

}  // namespace gatherops
