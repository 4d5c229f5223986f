// When the kernels select the best k in the same pass as they sum, and the memory that either way needs.
#pragma once

#include "engines/logits/plan.h"
#include "engines/logits/softmax.h"
#include "ops/top_k/problem.h"

namespace gatherops::top_logits {

// A team of threads that holds a row looks at all its items for each of the k results, up to this many times.
constexpr int kMaxTeamSteps = 256;

inline bool team_selects(int64_t n, int64_t k) {
  constexpr int64_t kMostFromAnyRow = 5, kShortestForTopK = 65;  // Beyond both, top_k is quicker.
  return n <= kMaxTeamSoftmax && k * TeamShape(n).items <= kMaxTeamSteps &&
         (k <= kMostFromAnyRow || n < kShortestForTopK);
}

// The CPU's rows side by side are read once for each of the k results.
inline bool suits_groups(int64_t n, int64_t k) {
  constexpr int64_t kMaxSteps = 4096;
  return n <= kMaxGroupedRow && k * n <= kMaxSteps;
}

// The fused kernels keep one maximum for each line, which is a run of this many bytes. One block then selects
// from all the maxima of a row, and from the logits of k lines.
constexpr int kLineBytes = 128, kMaxFusedK = 256, kMaxLines = 16384;

inline int64_t lines_in(int64_t n, int logit_bytes) {
  return softmax_chunks(n, logit_bytes) * (kSoftmaxChunkBytes / kLineBytes);
}

inline bool suits_fusing(int64_t n, int64_t k, int logit_bytes) {
  return k <= kMaxFusedK && n * logit_bytes > std::max<int64_t>(k * kLineBytes, kSoftmaxChunkBytes) &&
         lines_in(n, logit_bytes) <= kMaxLines;
}

struct Arrays {
  WeightSums* sums;
  void* logits;                  // the lines' maxima if the kernels are fused, and otherwise top_k's values
  int32_t* positions = nullptr;  // top_k's, which also gets the scratch that is left

  Arrays(bool is_fused, int64_t rows, int64_t n, int64_t k, int logit_bytes, Workspace& scratch)
      : sums(scratch.take<WeightSums>(rows * softmax_chunks(n, logit_bytes))),
        logits(scratch.take<std::byte>(rows * (is_fused ? lines_in(n, logit_bytes) : k) * logit_bytes)) {
    if (!is_fused) positions = scratch.take<int32_t>(rows * k);
  }
};

inline ScratchSize scratch_size(int64_t n, int64_t k, int logit_bytes) {
  if (team_selects(n, k)) return ScratchSize::exactly(0);
  const auto own = [&](bool is_fused) {
    return Workspace::measure([&](Workspace& w) { Arrays(is_fused, 1, n, k, logit_bytes, w); });
  };
  const ScratchSize top_k = TopK::scratch_size(n, k, logit_bytes);
  const int64_t least = own(false) + top_k.least;
  return {least, suits_fusing(n, k, logit_bytes) ? std::max(own(true), least) : own(false) + top_k.preferred};
}

}  // namespace gatherops::top_logits
