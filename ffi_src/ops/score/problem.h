// Scoring tokens under a softmax, and the gradient of whatever is a function of a softmax and a few logits.
#pragma once

#include "base/int_array.h"
#include "base/workspace.h"
#include "engines/logits/order.h"
#include "engines/logits/sharing.h"
#include "engines/logits/softmax.h"

namespace gatherops {

struct ScoreTokens : SoftmaxRows {
  IntArray tokens;
  BatchMap token_map;
  // Each token's logit, as a row of one. It is given only for parts of rows, since a token that lies outside
  // a part, where it has no probability, is still ranked against it. Otherwise its data is null.
  Logits chosen;
  float* log_probs;
  float* entropy;
  int32_t* ranks;
  float* token_logits;  // or null. They mean nothing for a token out of range, or for parts of rows.
  Workspace scratch;    // rows * scratch_size(...)

  struct alignas(16) ChunkScore : WeightSums {
    int32_t ahead;  // logits that rank before the token
  };

  static ScratchSize scratch_size(int64_t n, int logit_bytes) {
    const int64_t chunks = softmax_chunks(n, logit_bytes);
    return ScratchSize::exactly(chunks > 1 ? chunks * sizeof(ChunkScore) : 0);
  }

  GATHEROPS_HD bool has(int64_t token) const { return token >= 0 && token < logits.n; }

  GATHEROPS_HD void write_scores(int64_t row, int32_t part, const Softmax& softmax, int64_t token,
                                 float logit, int32_t ahead) const {
    const int64_t at = entry(row) + part;
    log_probs[at] = part == 0 && has(token) ? softmax.log_prob(logit, ahead) : chosen.data ? -kInfinity : 0;
    entropy[at] = part == 0 ? softmax.entropy() : kNaN;
    ranks[at] = part != 0 ? 0 : has(token) || chosen.data ? ahead : -1;
    if (token_logits) token_logits[at] = logit;
  }
};

// The ranks of many tokens in each row. A token is its logit and its position, which may lie outside the row
// if that is a part of a longer one.
struct RankTokens {
  int64_t rows;  // one for each token
  Logits logits;
  Sharing sharing;  // of the logits
  Logits chosen;    // rows of one
  PerRow<int32_t> positions;
  int32_t* ranks;  // how many of the row's logits come before the token

  GATHEROPS_HD static uint64_t order_of_token(float logit, int32_t position) {
    return order_of(logit, position < 0 ? 0 : position);
  }
};

// The log-probabilities of tokens whose rows' softmax is known, with the bits that ScoreTokens gives.
struct TokenLogProbs {
  int64_t rows;   // one for each token
  Logits chosen;  // rows of one
  PerRow<float> temperature, max, log_sum;
  PerRow<int32_t> follows_best;  // whether another token comes first. It matters only at temperature 0.
  float* log_probs;
};

// With z = (logit - max) / temperature, each logit gets exp(z) * (constant + slope * z), and each picked one
// its addend too. The sum is multiplied by the scale, which lets the other operands stay far from overflow at
// a tiny temperature. All that is worked out in float32 and rounded once.
struct SoftmaxGradient {
  int64_t rows;
  int64_t k;
  Logits logits;
  PerRow<float> temperature, max, constant, slope;
  PerRow<float> scale;  // its data is null if it is 1
  Batched picks;        // int32 [k], no two alike but for those out of range, which are skipped
  Batched addends;      // float32 [k]
  void* gradient;       // [rows, n], of the logits' type

  GATHEROPS_HD int32_t pick(int64_t row, int64_t i) const {
    return reinterpret_cast<const int32_t*>(picks.data)[picks.map(row) * k + i];
  }

  GATHEROPS_HD float addend(int64_t row, int64_t i) const {
    return reinterpret_cast<const float*>(addends.data)[addends.map(row) * k + i];
  }

  struct Formula {
    Weights weights;
    float constant, slope, scale;

    // Adding -0 changes no float, so a logit that is not picked costs no addition.
    GATHEROPS_HD float operator()(float logit, float addend = -0.0f) const {
      const float exponent = weights.bounded_exponent(logit);
      const float term = exp2_weight(exponent) * (constant + slope * kLn2 * exponent);
#ifdef __CUDA_ARCH__
      return __fadd_rn(term, addend) * scale;  // not fused, so that a pick can cancel its term exactly
#else
      return (term + addend) * scale;
#endif
    }
  };

  // `read(operand)` gives a row's value of an operand.
  template <class Read>
  GATHEROPS_HD Formula formula(Read read) const {
    return {{Temperature(read(temperature)), read(max)},
            read(constant),
            read(slope),
            scale.data ? read(scale) : 1};
  }
};

void run(const ScoreTokens&, const ThreadPool&);
void run(const ScoreTokens&, Stream);
void run(const RankTokens&, const ThreadPool&);
void run(const RankTokens&, Stream);
void run(const TokenLogProbs&, const ThreadPool&);
void run(const TokenLogProbs&, Stream);
void run(const SoftmaxGradient&, const ThreadPool&);
void run(const SoftmaxGradient&, Stream);

}  // namespace gatherops
