// Rows of logits and their options, as the problems of sampling and scoring hold them.
#pragma once

#include "base/batch_map.h"
#include "base/elements.h"

namespace gatherops {

struct Logits {
  const std::byte* data;  // [entries, n], aligned to one element
  BatchMap map;           // from a row of the batch to its entry
  int64_t n;              // from 1 to 2^31 - 1
  FloatType type;         // never kF64
};

// A value for each row, which is stored once where rows share it.
template <class T>
struct PerRow {
  const T* data;
  BatchMap map;
  bool is_single = false;  // All rows have the first value, so that the map need not be asked.

  GATHEROPS_HD T operator[](int64_t row) const { return data[is_single ? 0 : map(row)]; }
};

template <FloatType kType>
using FloatTypeConstant = std::integral_constant<FloatType, kType>;

// Calls `f` with the type of the logits as a constant.
template <class F>
decltype(auto) with_logit_type(FloatType type, F&& f) {
  if (type == FloatType::kF16) return f(FloatTypeConstant<FloatType::kF16>{});
  if (type == FloatType::kBF16) return f(FloatTypeConstant<FloatType::kBF16>{});
  return f(FloatTypeConstant<FloatType::kF32>{});
}

// The bits of one logit.
template <FloatType kType>
using LogitBits = std::conditional_t<kType == FloatType::kF32, uint32_t, uint16_t>;

GATHEROPS_HD constexpr uint32_t minus_infinity_bits(FloatType type) {
  return type == FloatType::kF32 ? 0xff800000 : type == FloatType::kBF16 ? 0xff80 : 0xfc00;
}

template <FloatType kType>
constexpr LogitBits<kType> kMinusInfinityBits = minus_infinity_bits(kType);

}  // namespace gatherops
