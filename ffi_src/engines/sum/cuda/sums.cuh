// A thread's running sums of a few columns, and how the lanes of a team divide the columns of a slice.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "base/divisor.h"
#include "engines/copy/cuda/words.cuh"

namespace gatherops::sum {

constexpr int kThreads = 256;

// Slices that cannot be read as vectors still give each thread several columns, to spread the cost of finding
// a slice. A warp then covers kSpreadBytes, which would leave it mostly idle below kMinSpreadBytes.
constexpr int kSpreadBytes = 256, kMinSpreadBytes = 96;

template <class Float>
using Accumulator = std::conditional_t<sizeof(Float) == 8, double, float>;

// Floats as they were loaded. Unpacking them only to add them keeps two 16-bit floats in one register.
template <class Float>
struct Packed {
  Vector bits;
};

// The kCount columns of one lane, which lie kSpacing apart. If they are adjacent, they are an aligned vector.
// Pointers that are passed in point at the first of them.
template <class FloatT, int kCountT, int kSpacing>
class LaneColumns {
 public:
  using Float = FloatT;
  static constexpr int kCount = kCountT;
  static constexpr bool kPacked = kCount > 1 && kSpacing == 1;

  // kSpacing neighbouring lanes cover this many columns.
  static constexpr int kCovered = kCount * kSpacing;

  template <class T>
  struct alignas(kPacked ? std::min<int>(kCount * sizeof(T), kVectorBytes) : sizeof(T)) Values {
    T at[kCount];
  };

  GATHEROPS_HD static int lanes(unsigned columns) {
    return columns / kCovered * kSpacing + (columns % kCovered < kSpacing ? columns % kCovered : kSpacing);
  }

  // The slice has `columns` columns. A lane that has none of them may not `load` or `store`.
  __device__ LaneColumns(unsigned lane, int columns)
      : first(lane / kSpacing * kCovered + lane % kSpacing), left_(columns - first) {}

  __device__ bool is_empty() const { return left_ <= 0; }

  template <class T>
  __device__ auto load(const T* from) const {
    return load_where(from, [&](int j) { return has(j); });
  }

  // May read up to kCovered columns past the slice's end.
  template <class T>
  __device__ static auto load_padded(const T* from) {
    return load_where(from, [](int) { return true; });
  }

  template <class T>
  __device__ void store(T* to, const Values<T>& values) const {
    if constexpr (kPacked) {
      *reinterpret_cast<Values<T>*>(to) = values;
    } else {
#pragma unroll
      for (int j = 0; j < kCount; ++j) {
        if (has(j)) to[j * kSpacing] = values.at[j];
      }
    }
  }

  const int first;

 private:
  __device__ bool has(int j) const { return j == 0 || j * kSpacing < left_; }

  template <class T, class Wanted>
  __device__ static auto load_where(const T* from, Wanted wanted) {
    if constexpr (kPacked) {
      return Packed<T>{*reinterpret_cast<const Vector*>(from)};
    } else {
      Values<T> values;
#pragma unroll
      for (int j = 0; j < kCount; ++j) values.at[j] = wanted(j) ? from[j * kSpacing] : T{};
      return values;
    }
  }

  int left_;
};

template <class Float>
using VectorColumns = LaneColumns<Float, kVectorBytes / sizeof(Float), 1>;
template <class Float>
using SpreadColumns = LaneColumns<Float, kSpreadBytes / kWarp / sizeof(Float), kWarp>;
template <class Float>
using OneColumn = LaneColumns<Float, 1, 1>;

// A block as `count` teams that take different slices. Threads that are left over belong to no team.
struct Teams {
  Divisor<uint32_t> lanes;
  int count;

  Teams() = default;
  explicit Teams(int64_t wanted_lanes)
      : lanes(std::min<int64_t>(wanted_lanes, kThreads)), count(kThreads / lanes.value()) {}

  __device__ int team() const { return lanes.quotient(threadIdx.x); }
  __device__ int lane() const { return lanes.remainder(threadIdx.x); }
};

template <class Columns>
struct Sums {
  using Sum = Accumulator<typename Columns::Float>;
  template <class T>
  using Values = typename Columns::template Values<T>;

  Values<Sum> values{};

  template <class T>
  __device__ void add(const Values<T>& other) {
#pragma unroll
    for (int j = 0; j < Columns::kCount; ++j) values.at[j] += widen(other.at[j]);
  }

  template <class T>
  __device__ void add(Packed<T> vector) {
    if constexpr (std::is_same_v<T, __nv_bfloat16>) {
      const uint32_t pairs[] = {vector.bits.x, vector.bits.y, vector.bits.z, vector.bits.w};
#pragma unroll
      for (int j = 0; j < Columns::kCount; ++j) {
        values.at[j] += __uint_as_float(j % 2 ? pairs[j / 2] & 0xffff0000 : pairs[j / 2] << 16);
      }
    } else {
      Values<T> unpacked;
      memcpy(&unpacked, &vector, sizeof vector);
      add(unpacked);
    }
  }

  // Adds what `count` calls of `next` load, in that order, with kInFlight loads under way at a time.
  template <int kInFlight, class Next>
  __device__ void add_each(int count, Next next) {
    decltype(next()) loaded[kInFlight];
#pragma unroll 1
    for (; count >= kInFlight; count -= kInFlight) {
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) loaded[j] = next();
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) add(loaded[j]);
    }
    if (count <= 0) return;
#pragma unroll
    for (int j = 0; j < kInFlight - 1; ++j) {
      if (j < count) loaded[j] = next();
    }
#pragma unroll
    for (int j = 0; j < kInFlight - 1; ++j) {
      if (j < count) add(loaded[j]);
    }
  }

  // Adds `count` slices in global memory, `stride` apart.
  template <int kInFlight, class T>
  __device__ void add_slices(const T* first, int64_t stride, int count, const Columns& own) {
    add_each<kInFlight>(count, [&] {
      const auto loaded = own.load(first);
      first += stride;
      return loaded;
    });
  }

  // Adds up the sums of each `lanes` (a power of two) neighbours in a full warp.
  __device__ void add_across_lanes(int lanes) {
#pragma unroll 1
    for (int distance = 1; distance < lanes; distance *= 2) {
#pragma unroll
      for (Sum& value : values.at) value += __shfl_xor_sync(kAllLanes, value, distance);
    }
  }

  // Adds up all teams' sums in the first team. The whole block calls it.
  __device__ void add_across_teams(int teams, int lanes) {
    __shared__ Values<Sum> others[kThreads];
    while (teams > 1) {
      const int givers = teams / 2;
      teams -= givers;
      if (threadIdx.x >= teams * lanes && threadIdx.x < (teams + givers) * lanes)
        others[threadIdx.x] = values;
      __syncthreads();
      if (threadIdx.x < givers * lanes) add(others[threadIdx.x + teams * lanes]);
    }
  }

  template <class T>
  __device__ void store(T* to, const Columns& own) const {
    Values<T> rounded;
#pragma unroll
    for (int j = 0; j < Columns::kCount; ++j) rounded.at[j] = T(values.at[j]);
    own.store(to, rounded);
  }

 private:
  __device__ static Sum widen(Sum value) { return value; }
  __device__ static float widen(__half value) { return __half2float(value); }
  __device__ static float widen(__nv_bfloat16 value) {
    return __uint_as_float(uint32_t{__bfloat16_as_ushort(value)} << 16);
  }
};

// Whether every slice of both arrays begins on a vector.
inline bool are_vectors(const void* x, const void* out, int64_t slice_bytes) {
  return (address_of(x) | address_of(out) | slice_bytes) % kVectorBytes == 0;
}

template <class F>
void with_float(FloatType type, F f) {
  if (type == FloatType::kF16) return f(std::type_identity<__half>{});
  if (type == FloatType::kBF16) return f(std::type_identity<__nv_bfloat16>{});
  if (type == FloatType::kF32) return f(std::type_identity<float>{});
  f(std::type_identity<double>{});
}

// Calls `f` with the LaneColumns that suits strips of `columns`.
template <class F>
void with_columns(FloatType type, bool vectors, int64_t columns, F f) {
  with_float(type, [&]<class Float>(std::type_identity<Float>) {
    if (vectors) return f(std::type_identity<VectorColumns<Float>>{});
    if constexpr (sizeof(Float) < 8) {
      if (columns * sizeof(Float) >= kMinSpreadBytes) return f(std::type_identity<SpreadColumns<Float>>{});
    }
    f(std::type_identity<OneColumn<Float>>{});
  });
}

}  // namespace gatherops::sum
