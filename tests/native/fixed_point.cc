// The sums of the gather gradient's atomics are exact for one term, close for many, and never overflow.
#include "ops/gather/cuda/fixed_point.h"

#include <algorithm>
#include <cassert>
#include <cfloat>
#include <random>
#include <vector>

using gatherops::sum::FixedPoint;

float sum(const std::vector<float>& terms) {
  uint32_t largest = 0;
  for (float term : terms) largest = std::max(largest, FixedPoint::magnitude(term));
  const FixedPoint fixed(largest);
  FixedPoint::Digits sums{};
  for (float term : terms) sums.high += fixed.digits(term).high, sums.low += fixed.digits(term).low;
  return fixed.value(sums);
}

int main() {
  std::mt19937 random;
  for (int i = 0; i < 1'000'000; ++i) {
    const float term = std::bit_cast<float>(uint32_t(random()));
    assert(sum({term}) == term || (std::isnan(term) && std::isnan(sum({term}))));
  }
  for (int exponent = -140; exponent < 110; exponent += 3) {
    for (int count : {2, 50, FixedPoint::kMaxTerms}) {
      std::vector<float> terms(count);
      double exact = 0, largest = 0;
      for (float& term : terms) {
        term = std::ldexp(std::normal_distribution<float>(0.3)(random), exponent - random() % 30);
        exact += term, largest = std::max<double>(largest, std::abs(term));
      }
      assert(std::abs(sum(terms) - exact) <= largest * count * 0x1p-36 + std::abs(exact) * 0x1p-24);
    }
  }
  for (float term : {0x1.fffffep0f, -0x1.fffffep0f, FLT_TRUE_MIN, FLT_MAX}) {
    assert(sum(std::vector(FixedPoint::kMaxTerms, term)) == term * FixedPoint::kMaxTerms);
  }
  assert(sum({FLT_MAX, FLT_MAX, -FLT_MAX}) == FLT_MAX && !std::signbit(sum({-0.0f})));
  assert(sum({1, INFINITY, INFINITY}) == INFINITY && sum({-INFINITY, FLT_MAX}) == -INFINITY);
  assert(std::isnan(sum({INFINITY, -INFINITY})) && std::isnan(sum({INFINITY, -NAN})));
}
