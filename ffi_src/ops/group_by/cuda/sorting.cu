// Grouping by a radix sort of the ids. The sizes are the run lengths of the sorted keys, and the inverse is a
// scatter of the order. Besides the sort, it reads the ids, the sorted keys and the order, and writes the
// keys, the sizes and the inverse.
//
// It is chosen for more groups than shared memory can count.
#include "base/cuda/launch.cuh"
#include "base/divisor.h"
#include "base/paths.h"
#include "ops/group_by/cuda/kernels.h"

namespace gatherops::grouping {
namespace {

constexpr int kThreads = 256;
constexpr int kPerThread = 4;
constexpr int kBlockItems = kThreads * kPerThread;

template <class Id, class Key>
__global__ void write_keys(GroupReader<Id> groups, int64_t count, Key* keys) {
  const int64_t first = int64_t{blockIdx.x} * kBlockItems;
  const uint32_t length = clamp(count - first, 0, kBlockItems);
  groups.skip(first);
  Key batch[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) batch[i] = groups.group_at(threadIdx.x + i * kThreads, length);
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (threadIdx.x + i * kThreads < length) keys[first + threadIdx.x + i * kThreads] = batch[i];
  }
}

// A size is the end of its run of keys less the start. The two threads there add those to a zero.
template <class Key>
__global__ void measure_runs(GroupBy p, const Key* sorted, Divisor<uint64_t> n) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i >= p.rows * p.n) return;
  const int64_t row = n.quotient(i);
  const int32_t place = i - row * p.n;
  const Key group = sorted[i];
  const bool starts = place == 0 || sorted[i - 1] != group, ends = place == p.n - 1 || sorted[i + 1] != group;
  if (group < p.groups && (starts || ends)) {
    atomicAdd(&p.sizes[row * p.groups + group], (ends ? place + 1 : 0) - (starts ? place : 0));
  }
}

// Scattered writes are several times faster within the cache. So a long row's order is read once for each
// window of the inverse, and the blocks of one window are adjacent.
__global__ void invert(GroupBy p, Divisor<uint64_t> n, uint32_t window_blocks, uint32_t window_length) {
  const int64_t first = int64_t{blockIdx.x % window_blocks} * kBlockItems + threadIdx.x, count = p.rows * p.n;
  const uint32_t window_start = blockIdx.x / window_blocks * window_length;
  uint32_t positions[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i)
    positions[i] = first + i * kThreads < count ? __ldcs(p.order + first + i * kThreads) : ~0u;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (positions[i] - window_start >= window_length) continue;
    const int64_t at = first + i * kThreads, row_start = n.quotient(at) * p.n;
    p.inverse[row_start + positions[i]] = at - row_start;
  }
}

void write_inverse(const GroupBy& p, Stream stream) {
  const int64_t needed =
      ceil_div(p.n * sizeof(int32_t), device_attribute(cudaDevAttrL2CacheSize) / kWindowsInCache);
  const int64_t windows = take_path("group_by.windows", needed > 1 && needed <= kMaxWindows) ? needed : 1;
  const int64_t window_blocks = ceil_div(p.rows * p.n, kBlockItems);
  launch(invert, {windows * window_blocks, kThreads}, stream, p, Divisor<uint64_t>(p.n),
         uint32_t(window_blocks), uint32_t(ceil_div(p.n, windows)));
}

template <class Key>
void group_by_keys(const GroupBy& p, Stream stream) {
  const int64_t count = p.rows * p.n;
  Workspace scratch = p.scratch;
  Key* keys = reinterpret_cast<Key*>(p.inverse);  // which is not written until they are sorted
  Key* sorted = static_cast<Key*>(carve_keys(p.rows, p.n, p.groups, scratch));
  with_word(p.ids.bytes, [&]<class Id>(Id) {
    launch(write_keys<Id, Key>, {ceil_div(count, kBlockItems), kThreads}, stream, GroupReader<Id>(p), count,
           keys);
  });
  const KeyType type{sizeof(Key), /*is_signed=*/false, 0};
  run(Sort{p.rows, p.n, 1, type, false, keys, sorted, p.order, scratch, /*has_few_digits=*/true}, stream);
  check(cudaMemsetAsync(p.sizes, 0, p.rows * p.groups * sizeof(int32_t), stream));
  launch(measure_runs<Key>, {ceil_div(count, kThreads), kThreads}, stream, p, sorted, Divisor<uint64_t>(p.n));
  write_inverse(p, stream);
}

}  // namespace

void group_by_sorting(const GroupBy& p, Stream stream) {
  key_bytes(p.groups) == 2 ? group_by_keys<uint16_t>(p, stream) : group_by_keys<uint32_t>(p, stream);
}

}  // namespace gatherops::grouping
