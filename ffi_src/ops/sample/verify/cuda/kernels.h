// verify takes two kernels, which meet in scratch memory.
#pragma once

#include "ops/sample/verify/plan.h"
#include "ops/sample/verify/problem.h"

namespace gatherops::sampling {

// Fills the distributions and clears the arrivals. `summaries` is the scratch that the sampler may need.
void find_distributions(const Verify&, const VerifyScratch&, Workspace summaries, Stream);

}  // namespace gatherops::sampling
