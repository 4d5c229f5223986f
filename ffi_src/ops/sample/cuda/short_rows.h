#pragma once

#include "ops/sample/problem.h"

namespace gatherops::sampling {

// For rows for which `suits_team` holds.
void run_short_rows(const Sample&, Stream);

}  // namespace gatherops::sampling
