// An exact sum of float32 terms, which therefore does not depend on their order: a long accumulator (Kulisch)
// whose carries wait until the end. Each limb is an int64 that stands for a range of exponents, and a term
// adds its shifted significand to just one of them. A last limb counts the infinities of each sign.
//
// Unlike the gather gradient's fixed point, it needs no pass to find the largest term, but far more memory.
#pragma once

#include <bit>
#include <cmath>

#include "base/portable.h"

namespace gatherops::scattering {

class Limbs {
 public:
  struct Term {
    uint32_t limb;
    uint64_t word;
  };

  // A limb that spans 16 exponents holds 2^24 terms without overflow, and one that spans 8 holds 2^32.
  explicit Limbs(int64_t terms) : span_bits_(terms <= 1 << 24 ? 4 : 3) {}

  GATHEROPS_HD uint32_t count() const { return last() + 1; }

  GATHEROPS_HD Term split(float term) const {
    const uint32_t bits = std::bit_cast<uint32_t>(term), magnitude = bits & 0x7fffffff;
    // A NaN counts as both infinities.
    if (magnitude >= kInfinity) return {last(), uint64_t{term != INFINITY} << 32 | (term != -INFINITY)};
    const uint32_t exponent = magnitude >> kFractionBits ? magnitude >> kFractionBits : 1;
    const int32_t significand = magnitude - ((exponent - 1) << kFractionBits);
    const int32_t scale = 1 << (exponent & ((1 << span_bits_) - 1));
    return {exponent >> span_bits_,
            uint64_t(int64_t{bits == magnitude ? significand : -significand} * scale)};
  }

  // Rounds the sum whose limbs lie `stride` words apart. Only those with a bit in `used` may differ from
  // zero.
  GATHEROPS_HD float value(const uint64_t* words, int64_t stride, uint64_t used) const {
    const uint64_t infinities = used >> last() & 1 ? words[last() * stride] : 0;
    double sum = 0;
    for (uint32_t limb = last(); limb-- > 0;) {
      const double unit =
          std::bit_cast<double>(uint64_t{kDoubleBias - kUnitBias + (limb << span_bits_)} << 52);
      if (used >> limb & 1) sum += double(int64_t(words[limb * stride])) * unit;
    }
    if (infinities) return infinities >> 32 == 0 ? INFINITY : uint32_t(infinities) == 0 ? -INFINITY : NAN;
    return sum;
  }

 private:
  static constexpr uint32_t kInfinity = 0x7f800000;
  static constexpr uint32_t kFractionBits = 23, kUnitBias = 127 + kFractionBits, kDoubleBias = 1023;

  GATHEROPS_HD uint32_t last() const { return 256 >> span_bits_; }

  int span_bits_;
};

}  // namespace gatherops::scattering
