#pragma once

#include "ops/sample/problem.h"

namespace gatherops::sampling {

// For rows of up to kMaxShortRow logits.
void run_short_rows(const Sample&, Stream);

}  // namespace gatherops::sampling
