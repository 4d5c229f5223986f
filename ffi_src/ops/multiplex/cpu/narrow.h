// multiplex of slices of a few bytes from a few inputs, where finding each slice would cost more than copying
// it.
#pragma once

#include "ops/multiplex/problem.h"

namespace gatherops {

// For inputs whose maps are the identity. Returns false, having done nothing, if the problem does not suit.
bool try_narrow_multiplex(const Multiplex&, const ThreadPool&);

}  // namespace gatherops
