// The launchers of the selection's kernels, and how each kernel finds its row.
#pragma once

#include "base/cuda/launch.cuh"
#include "base/cuda/map_entry.cuh"
#include "base/key_word.h"
#include "ops/select/plan.h"

namespace gatherops::selecting {

void select_by_network(const Select&, Stream);
void select_by_blocks(const Select&, Stream);
void select_by_spans(const Select&, Stream);

// `inner` divides by p.inner.
template <class Key>
__device__ __forceinline__ SelectRow<Key> row_of(const Select& p, const Divisor<uint64_t>& inner,
                                                 int64_t row) {
  return {p, int64_t(inner.quotient(row)), int64_t(inner.remainder(row)),
          [](const BatchMap& map, int64_t entry) { return map_entry(map, entry); }};
}

}  // namespace gatherops::selecting
