// A sum of floats that does not depend on their order, by pre-rounding (Demmel and Nguyen, 2013). Each term
// becomes two integer digits, in units that follow from the largest magnitude, and integers add exactly.
#pragma once

#include <bit>
#include <cmath>

#include "base/portable.h"

namespace gatherops::sum {

class FixedPoint {
 public:
  static constexpr int kDigitBits = 18;
  static constexpr int kMaxTerms = 1 << (31 - kDigitBits);  // so that a sum of digits fits an int32

  struct Digits {
    int32_t high, low;
  };

  // These compare as the magnitudes do, with NaN above infinity.
  GATHEROPS_HD static uint32_t magnitude(float term) { return std::bit_cast<uint32_t>(term) & 0x7fffffff; }

  GATHEROPS_HD explicit FixedPoint(uint32_t largest_magnitude) : largest_(largest_magnitude) {}

  // If a term is not finite, the digits count the infinities of each sign.
  GATHEROPS_HD Digits digits(float term) const {
    if (largest_ >= kInfinityBits) return {term == INFINITY, term == -INFINITY};
    const uint32_t bits = magnitude(term), own = exponent(bits), below = exponent(largest_) - own;
    const uint64_t significand = bits - ((own - 1) << kFractionBits);
    const uint64_t units = ((significand << (kGuardBits + 1) >> (below < 63 ? below : 63)) + 1) / 2;
    const int sign = std::bit_cast<int32_t>(term) < 0 ? -1 : 1;
    return {sign * int32_t(units >> kDigitBits), sign * int32_t(units % (1 << kDigitBits))};
  }

  GATHEROPS_HD float value(Digits sums) const {
    if (largest_ > kInfinityBits) return NAN;
    if (largest_ == kInfinityBits) return !sums.low ? INFINITY : !sums.high ? -INFINITY : NAN;
    const float units = int64_t{sums.high} * (1 << kDigitBits) + sums.low;
    return ldexpf(units, int(exponent(largest_)) - 127 - kFractionBits - kGuardBits);
  }

 private:
  static constexpr uint32_t kInfinityBits = 0x7f800000;
  static constexpr int kFractionBits = 23, kGuardBits = 2 * kDigitBits - kFractionBits - 1;

  // Subnormals have that of the least normal number.
  GATHEROPS_HD static uint32_t exponent(uint32_t bits) {
    return bits >> kFractionBits ? bits >> kFractionBits : 1;
  }

  uint32_t largest_;
};

}  // namespace gatherops::sum
