#pragma once

#include "ops/sample/problem.h"

namespace gatherops::sampling {

// For rows of up to kMaxCpuShortRow logits.
void run_short_rows(const Sample&, const ThreadPool&);

}  // namespace gatherops::sampling
