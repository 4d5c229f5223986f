// The thresholds and the scratch of the CUDA route. No GPU is asked.
#pragma once

#include "ops/group_by/problem.h"

namespace gatherops::routing {

// One kernel without scratch can count for this many experts, and is the faster up to this many visits. Other
// plans are made from the results of a GroupBy.
constexpr int64_t kMaxCountedExperts = 4096, kMaxCountedVisits = 1 << 16;

// Those results, [batch, n] each. The GroupBy's own scratch follows them.
struct Grouped {
  int32_t *order, *inverse;

  Grouped(Workspace& scratch, int64_t count)
      : order(scratch.take<int32_t>(count)), inverse(scratch.take<int32_t>(count)) {}
};

inline ScratchSize grouping_scratch(int64_t n, int64_t num_experts) {
  const int64_t own = Workspace::measure([&](Workspace& scratch) { Grouped(scratch, n); });
  const ScratchSize inner = GroupBy::scratch_size(n, num_experts);
  return {own + inner.least, own + inner.preferred};
}

inline ScratchSize scratch_size(int64_t n, int64_t num_experts) {
  const ScratchSize grouping = grouping_scratch(n, num_experts);
  if (num_experts > kMaxCountedExperts) return grouping;
  return {0, n > kMaxCountedVisits ? grouping.preferred : 0};
}

}  // namespace gatherops::routing
