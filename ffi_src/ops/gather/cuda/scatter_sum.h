// The CUDA kernels for the gradient of gather_idx with several ids for each entry.
#pragma once

#include "ops/gather/problem.h"

namespace gatherops::sum {

// For any problem.
void scatter_by_lists(const ScatterSum&, Stream);

// These return false, having done nothing, if the problem does not suit.
bool try_scatter_by_atomics(const ScatterSum&, Stream);
bool try_scatter_by_ranges(const ScatterSum&, Stream);

}  // namespace gatherops::sum
