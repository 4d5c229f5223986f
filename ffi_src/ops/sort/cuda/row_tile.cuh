// The rows that one block sorts, and their coalesced way into shared memory and out of it.
//
// A tile is several whole [n, inner] slabs, or a strip of adjacent columns of one slab. In shared memory
// each row is contiguous. A kernel finds only the order of a row; values are then copied from the
// elements in shared memory, so they keep their bits.
#pragma once

#include <cuda_pipeline_primitives.h>

#include <algorithm>

#include "base/cuda/launch.cuh"
#include "base/divisor.h"
#include "ops/sort/problem.h"

namespace gatherops::sorting {

// How a problem is divided into tiles.
struct SortTiling {
  static constexpr int kVectorBytes = 16;
  static constexpr int kOrderGroup = 4;  // positions of an order that move together

  // Tiles of at most `max_rows` rows. The order of a row has room for `capacity` positions.
  SortTiling(const Sort& p, int max_rows, int capacity)
      : x(p.x),
        values(p.values),
        indices(p.indices),
        outer(p.outer),
        inner(p.inner),
        n(p.n),
        columns(ceil_div(p.inner, ceil_div(p.inner, max_rows))),
        strips(ceil_div(p.inner, columns.value())),
        slabs(clamp(max_rows / p.inner, 1, p.outer)),
        last_slabs((p.outer - 1) % slabs + 1),
        last_columns((p.inner - 1) % columns.value() + 1),
        group_stride(slabs * p.n * p.inner),
        element_pitch(p.inner == 1 ? p.n : p.n | 1),
        order_pitch(round_up(capacity, kOrderGroup) | kOrderGroup) {}

  int64_t tiles() const { return ceil_div(outer, slabs) * ceil_div(inner, columns.value()); }
  int rows() const { return slabs * columns.value(); }
  int element_bytes(int key_bytes) const {
    return round_up(rows() * element_pitch * key_bytes, kVectorBytes) + kVectorBytes;
  }
  int order_bytes() const { return round_up(rows() * order_pitch * sizeof(uint16_t), kVectorBytes); }

  const void* x;
  void* values;
  int32_t* indices;
  int64_t outer, inner;
  Divisor<uint32_t> n;
  Divisor<uint32_t> columns, strips;  // in a tile, and across a slab
  int slabs;                          // in a tile
  int last_slabs, last_columns;       // of the tiles at the ends
  int64_t group_stride;               // from one group of slabs to the next
  // The distances from one row to the next in shared memory. They are odd in units of an access, which
  // spreads rows over the banks, except that contiguous elements stay as they are.
  int element_pitch, order_pitch;
};

// This block's tile. Key is the unsigned type as wide as an element.
template <class Key>
class SortTile {
 public:
  // `shared` has SortTiling::element_bytes, aligned to 16.
  __device__ SortTile(const SortTiling& tiling, std::byte* shared) : t_(tiling) {
    const uint32_t group = t_.strips.quotient(blockIdx.x), strip = blockIdx.x - group * t_.strips.value();
    first_ = group * t_.group_stride + int64_t{strip} * t_.columns.value();
    slabs_ = blockIdx.x + t_.strips.value() < gridDim.x ? t_.slabs : t_.last_slabs;
    columns_ = strip + 1 < t_.strips.value() ? t_.columns.value() : t_.last_columns;
    // The copy in shared memory has the alignment of its source.
    elements_ = reinterpret_cast<Key*>(shared + reinterpret_cast<uintptr_t>(source()) % kVectorBytes);
  }

  __device__ int n() const { return t_.n.value(); }
  __device__ int rows() const { return slabs_ * columns_; }
  __device__ const Key* elements(int row) const { return elements_ + row * t_.element_pitch; }

  // Ends with a barrier.
  __device__ __forceinline__ void load() const {
    t_.inner == 1 ? load_contiguous() : load_strided();
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
  }

  // Writes the results. order[row * order_pitch + rank] is a position in the row.
  __device__ __forceinline__ void store(const uint16_t* order) const {
    Key* values = t_.values ? static_cast<Key*>(t_.values) + first_ : nullptr;
    int32_t* indices = t_.indices ? t_.indices + first_ : nullptr;
    if (t_.inner > 1) {
      for_each_strided([&](int64_t offset, int row, int rank) {
        const int position = order[row * t_.order_pitch + rank];
        if (values) values[offset] = elements(row)[position];
        if (indices) indices[offset] = position;
      });
    } else if (n() % kGroup == 0 && is_group_aligned(values) && is_group_aligned(indices)) {
      store_contiguous<kGroup>(order, values, indices);
    } else {
      store_contiguous<1>(order, values, indices);
    }
  }

 private:
  static constexpr int kVectorBytes = SortTiling::kVectorBytes;
  static constexpr int kGroup = sizeof(Key) == 8 ? 2 : SortTiling::kOrderGroup;
  static constexpr int kBatch = 8;  // loads that a thread keeps in flight

  template <class T, int kCount>
  struct alignas(kCount * sizeof(T)) Group {
    T items[kCount];
  };

  struct Place {
    int64_t offset;
    int row, position;
    bool exists;
  };

  template <class T>
  __device__ static bool is_group_aligned(const T* pointer) {
    return reinterpret_cast<uintptr_t>(pointer) % (kGroup * sizeof(T)) == 0;
  }

  __device__ const Key* source() const { return static_cast<const Key*>(t_.x) + first_; }

  // Steps go through the tile in the order of global memory.
  __device__ int steps() const { return slabs_ * n() * t_.columns.value(); }
  __device__ Place place(int step) const {
    const uint32_t line = t_.columns.quotient(step), slab = t_.n.quotient(line);
    const uint32_t column = step - line * t_.columns.value();
    return {line * t_.inner + column, int(slab * t_.columns.value() + column), int(line - slab * n()),
            column < columns_ && slab < slabs_};
  }

  template <class F>
  __device__ __forceinline__ void for_each_strided(F f) const {
#pragma unroll 2
    for (int step = threadIdx.x; step < steps(); step += blockDim.x) {
      const Place at = place(step);
      if (at.exists) f(at.offset, at.row, at.position);
    }
  }

  __device__ __forceinline__ void load_contiguous() const {
    constexpr int kPerVector = kVectorBytes / sizeof(Key);
    const Key* from = source();
    const int count = slabs_ * n();
    const int head = min(count, int(-reinterpret_cast<uintptr_t>(from) % kVectorBytes / sizeof(Key)));
    const int tail = count - (count - head) % kPerVector;
#pragma unroll 1
    for (int i = head + threadIdx.x * kPerVector; i < tail; i += blockDim.x * kPerVector) {
      __pipeline_memcpy_async(elements_ + i, from + i, kVectorBytes);
    }
    // Fewer than a warp of elements lie outside whole vectors.
    const int loose = threadIdx.x < head ? threadIdx.x : tail + threadIdx.x - head;
    if (loose < count) elements_[loose] = from[loose];
  }

  __device__ __forceinline__ void load_strided() const {
    const Key* from = source();
    if constexpr (sizeof(Key) >= 4) {
      for_each_strided([&](int64_t offset, int row, int position) {
        __pipeline_memcpy_async(elements_ + row * t_.element_pitch + position, from + offset, sizeof(Key));
      });
    } else {  // too narrow for an asynchronous copy
#pragma unroll 1
      for (int step = threadIdx.x; step < steps(); step += kBatch * blockDim.x) {
        Key loaded[kBatch];
        int slots[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const Place at = place(step + i * blockDim.x);
          slots[i] = at.exists ? at.row * t_.element_pitch + at.position : -1;
          if (at.exists) loaded[i] = from[at.offset];
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (slots[i] >= 0) elements_[slots[i]] = loaded[i];
        }
      }
    }
  }

  template <int kCount>
  __device__ __forceinline__ void store_contiguous(const uint16_t* order, Key* values,
                                                   int32_t* indices) const {
#pragma unroll 2
    for (int i = threadIdx.x * kCount; i < slabs_ * n(); i += blockDim.x * kCount) {
      const int row = t_.n.quotient(i);
      const auto positions =
          *reinterpret_cast<const Group<uint16_t, kCount>*>(order + i + row * (t_.order_pitch - n()));
      Group<Key, kCount> row_values;
      Group<int32_t, kCount> row_indices;
#pragma unroll
      for (int j = 0; j < kCount; ++j) {
        row_indices.items[j] = positions.items[j];
        if (values) row_values.items[j] = elements(row)[positions.items[j]];
      }
      if (values) *reinterpret_cast<decltype(row_values)*>(values + i) = row_values;
      if (indices) *reinterpret_cast<decltype(row_indices)*>(indices + i) = row_indices;
    }
  }

  const SortTiling& t_;
  int64_t first_;  // the offset of the tile in the input and in the results
  int slabs_, columns_;
  Key* elements_;
};

}  // namespace gatherops::sorting
