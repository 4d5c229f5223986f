// Grouping into more groups than shared memory can count: sort by group, then read off the rest.
#include "common/divisor.h"
#include "common/launch.cuh"
#include "group_by/kernels.h"

namespace gatherops {
namespace {

constexpr int kThreads = 256;
constexpr int kPerThread = 4;

template <class Id, class Key>
__global__ void write_keys(GroupReader<Id> groups, int64_t count, Key* keys) {
  const int64_t first = int64_t{blockIdx.x} * kThreads * kPerThread + threadIdx.x;
  Key batch[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) batch[i] = groups[min(first + i * kThreads, count - 1)];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (first + i * kThreads < count) keys[first + i * kThreads] = batch[i];
  }
}

// A size is the end of its run of keys less the start. The two threads there add those to a zero.
template <class Key>
__global__ void invert_and_measure(GroupBy p, const Key* sorted, Divisor<uint64_t> n) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i >= p.rows * p.n) return;
  const int64_t row = n.quotient(i);
  const int32_t place = i - row * p.n;
  const Key group = sorted[i];
  const bool starts = place == 0 || sorted[i - 1] != group, ends = place == p.n - 1 || sorted[i + 1] != group;
  p.inverse[row * p.n + p.order[i]] = place;
  if (group < p.groups && (starts || ends)) {
    atomicAdd(&p.sizes[row * p.groups + group], (ends ? place + 1 : 0) - (starts ? place : 0));
  }
}

template <class Key>
void group_by_keys(const GroupBy& p, Stream stream) {
  const int64_t count = p.rows * p.n;
  Workspace scratch = p.scratch;
  Key* keys = reinterpret_cast<Key*>(p.inverse);  // which is not written until they are sorted
  Key* sorted = scratch.take<Key>(count);
  with_word(p.ids.bytes, [&]<class Id>(Id) {
    launch(write_keys<Id, Key>, {ceil_div(count, kThreads * kPerThread), kThreads}, stream,
           GroupReader<Id>(p), count, keys);
  });
  run(Sort{p.rows, p.n, 1, KeyType{sizeof(Key), false, 0}, false, keys, sorted, p.order, scratch}, stream);
  check(cudaMemsetAsync(p.sizes, 0, p.rows * p.groups * sizeof(int32_t), stream));
  launch(invert_and_measure<Key>, {ceil_div(count, kThreads), kThreads}, stream, p, sorted,
         Divisor<uint64_t>(p.n));
}

}  // namespace

void group_by_sorting(const GroupBy& p, Stream stream) {
  GroupBy::key_bytes(p.groups) == 2 ? group_by_keys<uint16_t>(p, stream) : group_by_keys<uint32_t>(p, stream);
}

}  // namespace gatherops
