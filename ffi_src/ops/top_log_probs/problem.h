// The best k logits of each row, as top_k finds them, with their log-probabilities.
#pragma once

#include "engines/logits/softmax.h"
#include "ops/top_k/problem.h"

namespace gatherops {

struct TopLogProbs : SoftmaxRows {
  int64_t k;  // from 1 to n
  KeyType key_type;
  float* log_probs;  // [k] for each entry, as are the next two
  int32_t* indices;
  void* best;         // the logits themselves, by which parts of a row are merged
  Workspace scratch;  // rows * scratch_size(...)

  // Under vmap, several rows may share their logits.
  int64_t distinct_rows() const { return entries_of(logits.map, rows); }

  TopK selection(void* values, int32_t* positions, Workspace rest) const {
    return {distinct_rows(), logits.n, k, key_type, true, logits.data, values, positions, rest};
  }

  GATHEROPS_HD void write_place(int64_t row, int64_t place, float log_prob, int32_t index,
                                uint32_t bits) const {
    for (int32_t part = 0; part < parts; ++part) {
      const int64_t at = (entry(row) + part) * k + place;
      log_probs[at] = part == 0 ? log_prob : kNaN;
      indices[at] = index;
      if (part > 0) bits = minus_infinity_bits(logits.type);
      if (logits.type == FloatType::kF32) {
        static_cast<uint32_t*>(best)[at] = bits;
      } else {
        static_cast<uint16_t*>(best)[at] = bits;
      }
    }
  }
};

void run(const TopLogProbs&, const ThreadPool&);
void run(const TopLogProbs&, Stream);

}  // namespace gatherops
