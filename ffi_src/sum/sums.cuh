// A thread's running sums of a few columns, and how threads share the columns of a row.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "common/elements.h"
#include "common/launch.cuh"

namespace gatherops::sum {

constexpr int kThreads = 256;
constexpr int kVectorBytes = 16;

// Rows of 16-bit floats that cannot be read as vectors are still shared out this many columns to a thread,
// to spread the cost of finding the rows, once that leaves runs of kMinSpreadLanes neighbours.
constexpr int kSpreadColumns = 4, kMinSpreadLanes = 16;

template <class Float>
using Accumulator = std::conditional_t<sizeof(Float) == 8, double, float>;

// A strip of `end` columns is shared by `lanes` threads. Each has kColumns of them: one aligned vector if
// kPacked, and otherwise every lanes-th column.
template <class FloatT, int kColumnsT, bool kPackedT>
class ColumnShare {
 public:
  using Float = FloatT;
  static constexpr int kColumns = kColumnsT;
  static constexpr bool kPacked = kPackedT;

  template <class T>
  struct alignas(kPacked ? kVectorBytes : sizeof(T)) Values {
    T at[kColumns];
  };

  __device__ ColumnShare(int lane, int lanes, int end)
      : lane(lane), first_(kPacked ? lane * kColumns : lane), lanes_(lanes), end_(end) {}

  __device__ bool is_empty() const { return first_ >= end_; }

  template <class T>
  __device__ Values<T> load(const T* row) const {
    if constexpr (kPacked) return *reinterpret_cast<const Values<T>*>(row + first_);
    Values<T> values{};
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      if (has(j)) values.at[j] = row[first_ + j * lanes_];
    }
    return values;
  }

  template <class T>
  __device__ void store(T* row, const Values<T>& values) const {
    if constexpr (kPacked) {
      *reinterpret_cast<Values<T>*>(row + first_) = values;
    } else {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        if (has(j)) row[first_ + j * lanes_] = values.at[j];
      }
    }
  }

  const int lane;

 private:
  __device__ bool has(int j) const { return j == 0 || first_ + j * lanes_ < end_; }

  int first_, lanes_, end_;
};

template <class Float>
using VectorColumns = ColumnShare<Float, kVectorBytes / sizeof(Float), true>;
template <class Float>
using SpreadColumns = ColumnShare<Float, kSpreadColumns, false>;
template <class Float>
using OneColumn = ColumnShare<Float, 1, false>;

template <class Share>
struct Sums {
  using Sum = Accumulator<typename Share::Float>;
  template <class T>
  using Values = typename Share::template Values<T>;

  Values<Sum> values{};

  template <class T>
  __device__ void add(const Values<T>& other) {
#pragma unroll
    for (int j = 0; j < Share::kColumns; ++j) values.at[j] += Sum(other.at[j]);
  }

  // Adds load(0) to load(count - 1) in that order, with kInFlight loads under way at a time.
  template <int kInFlight, class Index, class Load>
  __device__ void add_each(Index count, Load load) {
#pragma unroll 1
    for (Index i = 0; i < count; i += kInFlight) {
      decltype(load(i)) loaded[kInFlight] = {load(i)};
#pragma unroll
      for (int j = 1; j < kInFlight; ++j) {
        if (i + j < count) loaded[j] = load(i + j);
      }
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) add(loaded[j]);
    }
  }

  // Adds up the threads that are a multiple of `lanes` apart, into the first of them. The whole block calls
  // it.
  __device__ void add_across_block(int lanes) {
    __shared__ Values<Sum> others[kThreads];
    for (int rows = kThreads / lanes; rows > 1;) {
      const int givers = rows / 2;
      rows -= givers;
      if (threadIdx.x >= rows * lanes && threadIdx.x < (rows + givers) * lanes) others[threadIdx.x] = values;
      __syncthreads();
      if (threadIdx.x < givers * lanes) add(others[threadIdx.x + rows * lanes]);
    }
  }

  template <class T>
  __device__ void store(T* row, const Share& share) const {
    Values<T> rounded;
#pragma unroll
    for (int j = 0; j < Share::kColumns; ++j) rounded.at[j] = T(values.at[j]);
    share.store(row, rounded);
  }
};

// Whether every row of both arrays begins on a vector.
inline bool are_vectors(const void* x, const void* out, int64_t row_bytes) {
  return (reinterpret_cast<uintptr_t>(x) | reinterpret_cast<uintptr_t>(out) | row_bytes) % kVectorBytes == 0;
}

template <class F>
void with_float(FloatType type, F f) {
  if (type == FloatType::kF16) return f(std::type_identity<__half>{});
  if (type == FloatType::kBF16) return f(std::type_identity<__nv_bfloat16>{});
  if (type == FloatType::kF32) return f(std::type_identity<float>{});
  f(std::type_identity<double>{});
}

// Calls `f` with the ColumnShare that suits strips of `columns`.
template <class F>
void with_share(FloatType type, bool vectors, int64_t columns, F f) {
  with_float(type, [&]<class Float>(std::type_identity<Float>) {
    if (vectors) return f(std::type_identity<VectorColumns<Float>>{});
    if constexpr (sizeof(Float) == 2) {
      if (columns >= kSpreadColumns * kMinSpreadLanes) return f(std::type_identity<SpreadColumns<Float>>{});
    }
    f(std::type_identity<OneColumn<Float>>{});
  });
}

}  // namespace gatherops::sum
