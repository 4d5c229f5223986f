// The order of all sorts, as a map from an element's bits to an unsigned key of the same width.
// Kernels sort keys upwards and stably, so they are instantiated by key width alone.
#pragma once

#include "base/portable.h"

namespace gatherops {

struct KeyType {
  int bytes;                   // 1, 2, 4 or 8
  bool is_signed;              // also true for floats
  uint64_t infinity;           // the largest magnitude that is no NaN; zero for integers and bool
  uint64_t least_nonzero = 0;  // smaller magnitudes count as zero. Only the CPU reads it.

  bool is_int32() const { return bytes == 4 && is_signed && !infinity; }

  // IEEE 754's totalOrder, which lax.top_k has: every bit pattern is a number of its own, so -0 lies below +0
  // and NaNs lie at both ends.
  KeyType in_total_order() const { return {bytes, is_signed, infinity ? max_magnitude() : 0}; }
  bool is_total_order() const { return infinity == max_magnitude(); }

  // The order of XLA's sort on CPU, whose comparisons take subnormals for zero. It compares float16 as
  // float32, where those are normal.
  KeyType flushing_subnormals() const {
    constexpr uint64_t kFloat16Infinity = 0x7c00;
    return {bytes, is_signed, infinity, infinity == kFloat16Infinity ? 0 : infinity & -infinity};
  }

 private:
  uint64_t max_magnitude() const { return (uint64_t{1} << (8 * bytes - 1)) - 1; }
};

template <class Key>
class KeyCodec {
 public:
  static constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);

  KeyCodec(KeyType type, bool descending)
      : infinity_(type.infinity),
        flip_(Key((type.is_signed ? kSign : 0) ^ (descending ? ~Key{0} : 0))),
        minus_zero_(type.is_total_order() ? ~Key{0} : 0),
        least_nonzero_(type.least_nonzero) {}

  GATHEROPS_HD bool is_float() const { return infinity_ != 0; }

  // A float becomes its signed magnitude, which merges the zeros. Every NaN becomes the one just above +inf.
  GATHEROPS_HD Key encode(Key bits) const {
    if (is_float()) {
      Key magnitude = bits & Key(~kSign);
#ifndef __CUDA_ARCH__
      if (magnitude < least_nonzero_) magnitude = 0;
#endif
      bits = magnitude > infinity_ ? Key(infinity_ + 1)
             : (bits & kSign)      ? Key(minus_zero_ - magnitude)
                                   : magnitude;
    }
    return bits ^ flip_;
  }

  // The inverse of `encode`, except where `is_shared(key)`.
  GATHEROPS_HD Key decode(Key key) const {
    key ^= flip_;
    return is_float() && (key & kSign) ? Key(Key(minus_zero_ - key) | kSign) : key;
  }

  // Whether several bit patterns have this key (zeros, NaNs), so that the value must come from the input.
  GATHEROPS_HD bool is_shared(Key key) const {
    key ^= flip_;
    return is_float() && (key == 0 || key == Key(infinity_ + 1));
  }

 private:
  Key infinity_;
  Key flip_;
  Key minus_zero_;  // its signed magnitude: 0, or -1 in the total order
  Key least_nonzero_;
};

}  // namespace gatherops
