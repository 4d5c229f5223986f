// The softmax of a row, from one pass over it: the online normaliser of Milakov and Gimelshein (2018).
//
// Each chunk is summed relative to its own maximum, and the chunks' sums are then rescaled to the row's.
// Chunks begin at fixed positions and all additions have a fixed order, so the bits depend on the row alone.
#pragma once

#include "engines/logits/logits.h"
#include "engines/logits/weights.h"

namespace gatherops {

// The sums over a chunk or a row. They mean nothing unless `max` is above -inf.
struct WeightSums {
  float max;      // NaN if any logit is
  float weights;  // at least 1
  float moment;   // each weight times its log2
};

class Softmax {
 public:
  // From what has been found before.
  GATHEROPS_HD Softmax(float max, float log_sum, float temperature, float entropy = kNaN)
      : max_(max), temperature_(temperature), log_sum_(log_sum), entropy_(entropy) {}

  GATHEROPS_HD Softmax(const WeightSums& row, float temperature) : max_(row.max), temperature_(temperature) {
    const float log_sum = log_of_sum(row.weights);
    log_sum_ = pick(is_void(max_), kNaN, pick(is_greedy(), 0, log_sum));
    entropy_ = pick(is_void(max_), kNaN, pick(is_greedy(), 0, log_sum - kLn2 * row.moment / row.weights));
  }

  GATHEROPS_HD float max() const { return max_; }
  GATHEROPS_HD float log_sum() const { return log_sum_; }  // of the weights
  GATHEROPS_HD float entropy() const { return entropy_; }

  GATHEROPS_HD float log_prob(float logit, int64_t rank) const {
    if (is_void(max_)) return kNaN;
    if (is_greedy()) return rank == 0 ? 0 : -kInfinity;
    if (logit - max_ > -kInfinity) return (logit - max_ + 0.0f) / temperature_ - log_sum_;
    if (logit == max_) return 0 - log_sum_;
    if (logit == -kInfinity || max_ == kInfinity) return -kInfinity;
    // The difference of two finite logits may overflow, but half of it cannot.
    return (logit / 2 - max_ / 2) / temperature_ * 2 - log_sum_;
  }

 private:
  GATHEROPS_HD bool is_greedy() const { return !(temperature_ > 0); }

  float max_, temperature_, log_sum_, entropy_;
};

// What the problems that find a softmax share.
//
// On a mesh that may shard the vocabulary, rows come cut into parts, each an entry of the batch. A device
// that holds all parts joins them again, so that its results have the bits of the uncut row's. Those go to
// the entry of the first part, and the other parts get the results of logits that are all -inf.
struct SoftmaxRows {
  int64_t rows;
  int32_t parts;  // joined in each row; the operands but `logits`, and all results, have an entry for each
  Logits logits;
  PerRow<float> temperature;
  float* max;
  float* log_sum;

  GATHEROPS_HD int64_t entry(int64_t row) const { return row * parts; }

  GATHEROPS_HD void write(int64_t row, int32_t part, const Softmax& softmax) const {
    max[entry(row) + part] = part == 0 ? softmax.max() : -kInfinity;
    log_sum[entry(row) + part] = part == 0 ? softmax.log_sum() : kNaN;
  }
};

// The CUDA kernels' chunks are as many bytes as a warp loads at a time.
constexpr int kSoftmaxChunkBytes = 4096;

GATHEROPS_HD constexpr int64_t softmax_chunks(int64_t n, int logit_bytes) {
  return ceil_div(n * logit_bytes, kSoftmaxChunkBytes);
}

}  // namespace gatherops
