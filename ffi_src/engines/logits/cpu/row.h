// How the CPU kernels read a row of logits.
#pragma once

#include <cfenv>

#include "base/cpu/floats.h"
#include "engines/logits/logits.h"
#include "engines/logits/weights.h"

namespace gatherops {

// XLA's threads take subnormals for zero. Under a tiny temperature they are logits with weights of their own,
// and an option may be one itself. So for such an option, this turns them on while it lives.
class KeepSubnormals {
 public:
  static bool is_needed_for(float option) {
    return std::bit_cast<uint32_t>(option) - 1 < std::bit_cast<uint32_t>(1 / Temperature::kRange);
  }

  explicit KeepSubnormals(float option) : KeepSubnormals(is_needed_for(option)) {}
  explicit KeepSubnormals(bool is_needed) : is_needed_(is_needed) {
    if (is_needed_) std::fegetenv(&saved_), std::fesetenv(FE_DFL_ENV);
  }
  ~KeepSubnormals() {
    if (is_needed_) std::fesetenv(&saved_);
  }

 private:
  bool is_needed_;
  std::fenv_t saved_;
};

template <FloatType kType>
struct LogitRow {
  using Format = std::conditional_t<kType == FloatType::kF32, NativeFloat<float>,
                                    std::conditional_t<kType == FloatType::kBF16, BFloat16, Float16>>;
  using Stored = typename Format::Stored;

  const Stored* data;
  int64_t n;

  LogitRow(const Logits& logits, int64_t row)
      : data(reinterpret_cast<const Stored*>(logits.data) + logits.map(row) * logits.n), n(logits.n) {}

  float operator[](int64_t position) const { return Format::widen(data[position]); }

  // An integer in the order of `top_k`: the zeros are equal, and so are all NaNs, which are largest.
  // Comparing floats instead would not tell subnormals apart, since XLA's threads flush those.
  static int32_t key_of(float logit) {
    const int32_t bits = std::bit_cast<int32_t>(logit), magnitude = bits & INT32_MAX, sign = bits >> 31;
    return magnitude > kInfinityKey ? kNaNKey : (magnitude ^ sign) - sign;
  }

  int32_t key(int64_t position) const { return key_of((*this)[position]); }

  // The largest logit from `begin` up to `end`, or NaN if one of them is.
  float max(int64_t begin, int64_t end) const {
    int32_t best = -kInfinityKey;
    for (int64_t i = begin; i < end; ++i) {
      const int32_t next = key(i);
      best = next > best ? next : best;
    }
    return std::bit_cast<float>(best < 0 ? -best | INT32_MIN : best);
  }

 private:
  static constexpr int32_t kInfinityKey = 0x7f800000, kNaNKey = 0x7fc00000;
};

}  // namespace gatherops
