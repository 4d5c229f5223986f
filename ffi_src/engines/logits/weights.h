// The weight of a logit, exp((logit - max) / temperature), worked out in base 2.
//
// A weight depends on those three numbers alone, so on one backend every kernel gets the same bits for it.
// Nothing here branches, so loops over these functions vectorise on the CPU.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/portable.h"

namespace gatherops {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr float kLog2E = 1.44269504f, kLn2 = 0.693147181f;

// Weights below 2 to this power are zero.
constexpr float kLeastExponent = -126;

// Whether a row with this maximum, which is NaN if any of its logits is, has no distribution.
GATHEROPS_HD bool is_void(float max) { return !(max > -kInfinity); }

// `first ? a : b`. CPU compilers make that a branch where one side is float arithmetic.
GATHEROPS_HD float pick(bool first, float a, float b) {
#ifdef __CUDA_ARCH__
  return first ? a : b;
#else
  const uint32_t x = std::bit_cast<uint32_t>(a), y = std::bit_cast<uint32_t>(b);
  return std::bit_cast<float>(y ^ ((x ^ y) & -uint32_t{first}));
#endif
}

// 2^exponent for an exponent of at most 0, to a relative 3e-7. It is exactly 1 at 0, and 0 at -inf.
GATHEROPS_HD float exp2_weight(float exponent) {
#ifdef __CUDA_ARCH__
  float weight;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(weight) : "f"(exponent));
  return weight;
#else
  // Adding this leaves the nearest integer in the low bits. A polynomial gives 2 to the power of the rest.
  constexpr float kRounder = 0x1.8p23f;
  const float rounded = exponent + kRounder, f = exponent - (rounded - kRounder);
  const float power =
      1 + f * (0.693147004f +
               f * (0.240222424f + f * (0.0555073358f + f * (0.00967151299f + f * 0.00132647273f))));
  const uint32_t bits = std::bit_cast<uint32_t>(power) + (std::bit_cast<uint32_t>(rounded) << 23);
  return pick(exponent >= kLeastExponent, std::bit_cast<float>(bits), 0);
#endif
}

// The logarithm of a sum of weights, which is at least 1. It is exactly 0 there.
GATHEROPS_HD float log_of_sum(float sum) {
#ifdef __CUDA_ARCH__
  return logf(sum);
#else
  // The sum is 2^e (1 + f) with 1 + f within a factor of sqrt(2) of 1. log(1 + f) is 2 atanh(f / (2 + f)).
  const uint32_t bits = std::bit_cast<uint32_t>(sum);
  const int32_t e = int32_t(bits - std::bit_cast<uint32_t>(0.707106781f)) >> 23;
  const float f = std::bit_cast<float>(bits - (uint32_t(e) << 23)) - 1, s = f / (2 + f), z = s * s;
  const float rest = z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9))));
  constexpr float kLn2High = 0x1.62e4p-1f, kLn2Low = 0x1.7f7d1cp-20f;
  return e * kLn2High + (f - (s * (f - rest) - e * kLn2Low));
#endif
}

// Beyond 2^64 or below 2^-64, a temperature has no reciprocal that float32 can work with, or it gives weight
// to logits whose difference overflows. So both it and the logits are first multiplied by a power of two.
struct Temperature {
  static constexpr float kRange = 0x1p64f;

  bool is_zero;   // or negative or NaN: the best token has all the weight
  float factor;   // that power of two, which is 1 for all other temperatures
  float divisor;  // the temperature times the factor, but positive and finite in any case
  float scale;    // log2(e) / divisor

  GATHEROPS_HD explicit Temperature(float value)
      : is_zero(!(value > 0)),
        factor(pick(value > kRange, 1 / kRange, pick(!is_zero & (value < 1 / kRange), kRange, 1))),
        divisor(pick(is_zero, 0x1p-100f, pick(value * factor > 0x1p100f, 0x1p100f, value * factor))),
        scale(kLog2E / divisor) {}
};

// Weighs logits against the largest of them. If that is +inf, the logits of +inf share all the weight.
struct Weights {
  float factor, scaled_max, scale;

  Weights() = default;

  // If the factor would overflow the maximum, all other logits are so far away that they weigh 0 without it.
  GATHEROPS_HD Weights(const Temperature& temperature, float max)
      : factor(pick(fabsf(max * temperature.factor) < kInfinity, temperature.factor, 1)),
        scaled_max(max * factor),
        scale(temperature.scale) {}

  GATHEROPS_HD float operator()(float logit) const { return exp2_weight(exponent(logit)); }

  // log2 of the weight. The minimum with 0 also turns the NaN of inf - inf into 0.
  GATHEROPS_HD float exponent(float logit) const {
#ifdef __CUDA_ARCH__
    return fminf(fmaf(logit, factor, -scaled_max) * scale, 0);
#else
    const float product = (logit * factor - scaled_max) * scale;
    return pick(product < 0, product, 0);
#endif
  }

  // The same, but no less than -256, so that its product with a weight of 0 is 0.
  GATHEROPS_HD float bounded_exponent(float logit) const {
    constexpr float kBound = 256;
#ifdef __CUDA_ARCH__
    // Saturating costs no instruction of its own. The last product must not be fused into what follows.
    return __fmul_rn(-kBound, __saturatef(fmaf(-logit, factor, scaled_max) * (scale / kBound)));
#else
    return pick(exponent(logit) > -kBound, exponent(logit), -kBound);
#endif
  }
};

}  // namespace gatherops
