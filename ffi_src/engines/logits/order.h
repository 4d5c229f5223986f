// The order of top_k among logits, as one of unsigned integers in which the better logit is the lower.
#pragma once

#include "base/portable.h"

namespace gatherops {

// A logit's depth is the number of floats above it, so +inf has depth 0. The zeros count as one float.
GATHEROPS_HD uint32_t depth_of(float logit) {
  const uint32_t bits = __builtin_bit_cast(uint32_t, logit);
  return int32_t(bits) < 0 ? bits - 0x800000 : 0x7f800000 - bits;
}

// The inverse. Depth -1 gives a NaN, so that a test for logits above +inf finds none.
GATHEROPS_HD float logit_at(uint32_t depth) {
  return __builtin_bit_cast(float, depth + 1 > 0x7f800001 ? depth + 0x800000 : 0x7f800000 - depth);
}

// Like the depth, but it also has a place for NaNs, which are all equal and come first.
GATHEROPS_HD uint32_t descending_key(float logit) {
  return (__builtin_bit_cast(int32_t, logit) & INT32_MAX) > 0x7f800000 ? 0 : depth_of(logit) + 1;
}

// A token's place among the others, by that key and then by its position.
GATHEROPS_HD uint64_t order_of(float logit, uint32_t position) {
  return uint64_t{descending_key(logit)} << 32 | position;
}

}  // namespace gatherops
