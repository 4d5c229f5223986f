// The two ways in which a GPU scans.
#pragma once

#include "ops/cumulative/plan.h"

namespace gatherops::cumulative {

void scan_contiguous(const Cumulative&, Stream);  // where `inner` is 1
void scan_interleaved(const Cumulative&, Stream);

}  // namespace gatherops::cumulative
