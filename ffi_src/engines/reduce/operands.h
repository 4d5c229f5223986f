// What the handlers of reductions read from a call.
#pragma once

#include "base/call.h"
#include "engines/reduce/reduction.h"

namespace gatherops {

inline Reduction reduction_of(const Call& call) {
  const int64_t number = call.attribute("reduction");
  require(number == clamp(number, 0, int(Reduction::kMax)), "the reduction is unknown");
  return Reduction(number);
}

}  // namespace gatherops
