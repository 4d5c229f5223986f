// How the CUDA kernels read a row of logits, 16 bytes at a time, wherever in memory the row begins.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "base/cuda/launch.cuh"
#include "base/cuda/map_entry.cuh"
#include "engines/logits/logits.h"
#include "engines/logits/weights.h"

namespace gatherops {

// The larger, or NaN if either is.
__device__ __forceinline__ float max_or_nan(float a, float b) {
#ifdef GATHEROPS_BEFORE_AMPERE
  return isnan(a) || isnan(b) ? __int_as_float(INT32_MAX) : fmaxf(a, b);
#else
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#endif
}

__device__ __forceinline__ float warp_max_or_nan(float value) {
  // As integers, floats are in order once the negative ones are reversed. max_or_nan's NaN is the largest.
  const auto reverse_negative = [](int bits) { return bits ^ (bits >> 31 & INT32_MAX); };
  const int key = reverse_negative(__float_as_int(max_or_nan(value, value)));
  return __int_as_float(reverse_negative(warp_max(key)));
}

template <FloatType kType>
__device__ __forceinline__ float widen_logit(LogitBits<kType> bits) {
  if constexpr (kType == FloatType::kF16) return __half2float(__ushort_as_half(bits));
  return __uint_as_float(kType == FloatType::kBF16 ? uint32_t{bits} << 16 : bits);
}

// For kernels that are not compiled for each type.
__device__ __forceinline__ float widen_logit(FloatType type, uint32_t bits) {
  if (type == FloatType::kF16) return widen_logit<FloatType::kF16>(bits);
  return __uint_as_float(type == FloatType::kBF16 ? bits << 16 : bits);
}

__device__ __forceinline__ uint32_t narrow_logit(FloatType type, float value) {
  if (type == FloatType::kF16) return __half_as_ushort(__float2half_rn(value));
  if (type == FloatType::kBF16) return __bfloat16_as_ushort(__float2bfloat16_rn(value));
  return __float_as_uint(value);
}

// `index` counts from the first logit of the first entry.
__device__ __forceinline__ float load_logit(const Logits& logits, int64_t index) {
  if (logits.type == FloatType::kF32) return __ldg(reinterpret_cast<const float*>(logits.data) + index);
  return widen_logit(logits.type, __ldg(reinterpret_cast<const uint16_t*>(logits.data) + index));
}

// The bits of as many adjacent logits as a vector holds.
template <FloatType kType>
struct alignas(16) LogitVector {
  using Bits = LogitBits<kType>;
  static constexpr int kPerWord = 4 / sizeof(Bits), kSize = 4 * kPerWord;

  uint32_t words[4];

  // All logits are -inf.
  __device__ static LogitVector masked() {
    constexpr uint32_t kWord = kMinusInfinityBits<kType> * (kPerWord == 2 ? 0x10001u : 1u);
    return {{kWord, kWord, kWord, kWord}};
  }

  __device__ Bits bits(int i) const { return words[i / kPerWord] >> (i % kPerWord * 16); }

  __device__ float operator[](int i) const {
    if (kType == FloatType::kBF16 && i % 2) return __uint_as_float(words[i / 2] & 0xffff0000);
    return widen_logit<kType>(bits(i));
  }

  // The larger logits of two words, or NaN where either is. 16-bit floats are compared in pairs.
  __device__ static uint32_t max_of_words(uint32_t a, uint32_t b) {
    if (kType == FloatType::kF32) return __float_as_uint(max_or_nan(__uint_as_float(a), __uint_as_float(b)));
    using Pair = std::conditional_t<kType == FloatType::kF16, __half2, __nv_bfloat162>;
    const Pair larger = __hmax2_nan(reinterpret_cast<const Pair&>(a), reinterpret_cast<const Pair&>(b));
    return reinterpret_cast<const uint32_t&>(larger);
  }

  // The largest logit of the vectors, or NaN if one of them is.
  template <int kCount>
  __device__ static float max(const LogitVector (&vectors)[kCount]) {
    LogitVector best = vectors[0];
#pragma unroll
    for (int i = 1; i < 4 * kCount; ++i)
      best.words[0] = max_of_words(best.words[0], vectors[i / 4].words[i % 4]);
    return kPerWord == 1 ? best[0] : max_or_nan(best[0], best[1]);
  }

  // kCount adjacent lanes hold kCount runs of logits, each lane one vector of every run. This returns the
  // maximum of run i to the i-th of those lanes. In each step, a lane hands half of its runs to another.
  template <int kCount>
  __device__ static Bits max_of_own_run(const LogitVector (&vectors)[kCount]) {
    uint32_t best[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const uint32_t* words = vectors[i].words;
      best[i] = max_of_words(max_of_words(words[0], words[1]), max_of_words(words[2], words[3]));
    }
#pragma unroll
    for (int half = kCount / 2; half > 0; half /= 2) {
      const bool is_upper = threadIdx.x & half;
#pragma unroll
      for (int i = 0; i < kCount / 2; ++i) {
        if (i >= half) continue;
        const uint32_t kept = is_upper ? best[i + half] : best[i],
                       given = is_upper ? best[i] : best[i + half];
        best[i] = max_of_words(kept, __shfl_xor_sync(kAllLanes, given, half));
      }
    }
    return kPerWord == 1 ? best[0] : max_of_words(best[0], best[0] >> 16);
  }

  // Writes those logits that lie inside a row of n, from position `first` on, where the row is aligned.
  __device__ void store(Bits* row, uint32_t n, uint32_t first) const {
    Bits* to = row + static_cast<int32_t>(first);
    if (first < n && first + kSize <= n) return void(*reinterpret_cast<LogitVector*>(to) = *this);
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (first + i < n) to[i] = bits(i);
    }
  }
};

// Positions are unsigned, and those before the row wrap around, so that `< n` tests both of its ends.
// Outside the row nothing is read, and every logit counts as -inf.
template <FloatType kType>
struct LogitRow {
  using Bits = LogitBits<kType>;
  using Vector = LogitVector<kType>;
  static constexpr int kSize = Vector::kSize;

  const Bits* data;
  uint32_t n;

  __device__ LogitRow(const Bits* data, uint32_t n) : data(data), n(n) {}

  // `logits` must be part of a __grid_constant__.
  __device__ LogitRow(const Logits& logits, int64_t row)
      : data(reinterpret_cast<const Bits*>(logits.data) + map_entry(logits.map, row) * logits.n),
        n(logits.n) {}

  __device__ float operator[](uint32_t position) const { return widen_logit<kType>(__ldg(data + position)); }

  // How many logits the row begins after a multiple of 16 bytes.
  __device__ uint32_t skew() const { return reinterpret_cast<uintptr_t>(data) % 16 / sizeof(Bits); }

  // Fills vectors[i] from position first(i) on, with all loads in flight at once. The positions lie multiples
  // of kSize apart.
  template <int kCount, class First>
  __device__ void load(First first, Vector (&vectors)[kCount]) const {
    const uint32_t offset = (first(0) + skew()) % kSize, reach = offset ? 2 * kSize - 1 : kSize - 1;
    bool is_inside = true;
#pragma unroll
    for (int i = 0; i < kCount; ++i) is_inside &= first(i) - offset < max(n, reach) - reach;
    if (!is_inside) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) vectors[i] = load_padded(first(i));
      return;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) vectors[i] = load_aligned(first(i) - offset);
    if (offset == 0) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      vectors[i] = shifted(vectors[i], load_aligned(first(i) - offset + kSize), offset * sizeof(Bits));
  }

  // Loads a vector that is aligned and lies inside the row.
  __device__ Vector load_aligned(uint32_t first) const {
    const uint4 v = __ldg(reinterpret_cast<const uint4*>(data + first));
    return {{v.x, v.y, v.z, v.w}};
  }

  // The 16 bytes that begin `bytes` into `low` and go on into `high`.
  __device__ static Vector shifted(const Vector& low, const Vector& high, uint32_t bytes) {
    uint32_t words[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) words[i] = i < 4 ? low.words[i % 4] : high.words[i % 4];
#pragma unroll
    for (int i = 0; i < 6; ++i) words[i] = bytes & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) words[i] = bytes & 4 ? words[i + 1] : words[i];
    Vector vector;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      vector.words[i] = sizeof(Bits) == 4 ? words[i] : __funnelshift_r(words[i], words[i + 1], 8 * bytes);
    }
    return vector;
  }

  // Loads a vector from anywhere, one logit at a time.
  __device__ Vector load_padded(uint32_t first) const {
    const Bits* from = data + static_cast<int32_t>(first);
    asm volatile("" : "+l"(from));  // or else the compiler keeps an address for each logit in registers
    Vector vector{};
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      const uint32_t bits = first + i < n ? __ldg(from + i) : kMinusInfinityBits<kType>;
      vector.words[i / Vector::kPerWord] |= bits << (i % Vector::kPerWord * 16);
    }
    return vector;
  }
};

// `option` must be part of a __grid_constant__.
template <class T>
__device__ T load_option(const PerRow<T>& option, int64_t row) {
  return __ldg(option.data + (option.is_single ? 0 : map_entry(option.map, row)));
}

}  // namespace gatherops
