// An enumeration sort: each element counts those that precede it in the order. Its neighbours come from the
// cache, and a warp's stores are a permutation of its loads, so global memory is read once and written once,
// and nothing passes through shared memory.
//
// It is chosen for rows of up to three elements.
#include "base/cuda/launch.cuh"
#include "base/divisor.h"
#include "ops/sort/cuda/kernels.h"

namespace gatherops::sorting {
namespace {

constexpr int kThreads = 256;
constexpr int kItems = 4;

template <class Key>
__global__ void __launch_bounds__(kThreads)
    place_by_rank(const Key* __restrict__ x, KeyCodec<Key> codec, uint32_t size, Divisor<uint32_t> n,
                  Divisor<uint32_t> inner, Key* __restrict__ values, int32_t* __restrict__ indices) {
  // For j > 0, row[i][j] is the j-th element of the row other than the thread's own.
  Key own[kItems], row[kItems][kMaxEnumeratedRow];
  uint32_t position[kItems], first[kItems];
  const uint32_t start = blockIdx.x * (kThreads * kItems) + threadIdx.x;
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const uint32_t element = min(start + i * kThreads, size - 1);
    position[i] = n.remainder(inner.quotient(element));
    first[i] = element - position[i] * inner.value();
    own[i] = x[element];
#pragma unroll
    for (int j = 1; j < kMaxEnumeratedRow; ++j) {
      if (j < n.value()) row[i][j] = x[first[i] + (j - (j <= position[i])) * inner.value()];
    }
  }
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const Key key = codec.encode(own[i]);
    uint32_t place = first[i];
#pragma unroll
    for (int j = 1; j < kMaxEnumeratedRow; ++j) {
      if (j >= n.value()) break;
      const Key other = codec.encode(row[i][j]);
      if (other < key || (other == key && j <= position[i])) place += inner.value();
    }
    if (start + i * kThreads >= size) return;
    if (values) values[place] = own[i];
    if (indices) indices[place] = position[i];
  }
}

}  // namespace

void sort_by_enumeration(const Sort& p, Stream stream) {
  const int64_t size = p.rows() * p.n;
  with_word(p.type.bytes, [&]<class Key>(Key) {
    launch(place_by_rank<Key>, {ceil_div(size, kThreads * kItems), kThreads}, stream,
           static_cast<const Key*>(p.x), KeyCodec<Key>(p.type, p.descending), static_cast<uint32_t>(size),
           Divisor<uint32_t>(p.n), Divisor<uint32_t>(p.inner), static_cast<Key*>(p.values), p.indices);
  });
}

}  // namespace gatherops::sorting
