// The sum of gathered rows by target, which is how a graph network passes messages. Only CUDA has it.
#pragma once

#include "base/elements.h"
#include "base/workspace.h"

namespace gatherops {

// out[t] is the sum of factors[m] * table[sources[m]] over all m with targets[m] = t. The sum is in float32
// and in a fixed order. Targets out of range are dropped.
struct GatheredSum {
  FloatType type;  // of 16 or 32 bits
  int32_t count, limit, rows, width;
  const int32_t *targets, *sources;  // [count]
  const void* table;                 // [rows, width]
  const void* factors;               // [count, heads], or null for ones
  int32_t heads;                     // each has a factor for an equal share of the columns
  bool clips;                        // a source out of range is clamped, or else picks a row of `fill`
  float fill;
  void* out;  // [limit, width]
  Workspace scratch;
};

void run(const GatheredSum&, Stream);

}  // namespace gatherops
