// The gathers that pick from a copy in shared memory.
#pragma once

#include "ops/gather/problem.h"

namespace gatherops {

// These return false, having done nothing, if the problem does not suit them.
bool try_gather_whole_entries(const Gather& p, Stream stream);
bool try_gather_on_chip(const Gather& p, Stream stream);

}  // namespace gatherops
