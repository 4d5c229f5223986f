// The members go into a hash set, in which each thread looks up a few queries at a time. Queries are read
// once and answers are written once. Where a member lands depends on the order of the atomics; no answer
// does.
//
// If the set fits shared memory, each block builds its own. Otherwise one kernel builds the sets in scratch
// memory, and a second one reads them.
#include "base/cuda/launch.cuh"
#include "base/cuda/map_entry.cuh"
#include "base/paths.h"
#include "engines/lookup/cuda/query_stream.cuh"
#include "ops/is_member/hash_set.h"
#include "ops/is_member/plan.h"
#include "ops/is_member/problem.h"

namespace gatherops::membership {
namespace {

template <class Key>
__device__ void insert(const HashSet<Key>& set, Key bits) {
  using W = KeyWord<Key>;
  using Atomic = std::conditional_t<sizeof(W) == 8, unsigned long long, unsigned>;
  set.insert(bits, [](W* slot, W old, W key) -> W {
    // Many copies of one member would queue at its slot in global memory, so they look before they claim.
    if (__isGlobal(slot)) {
      if (const W held = *static_cast<volatile W*>(slot); held != old) return held;
    }
    return atomicCAS(reinterpret_cast<Atomic*>(slot), old, key);
  });
}

// `set` is the first of the sets, which lie `pitch` words apart. The members of all are `count` elements.
template <class Key>
__global__ void __launch_bounds__(kLeastThreads)
    build_sets(HashSet<Key> set, int64_t pitch, const Key* members, int64_t count, Divisor<uint64_t> n) {
  const int64_t i = int64_t{blockIdx.x} * kLeastThreads + threadIdx.x;
  if (i >= count) return;
  set.slots += n.quotient(i) * pitch;
  insert(set, members[i]);
}

template <class Key, bool kShared>
__global__ void __launch_bounds__(QuerySpans::kMostThreads, 1)
    look_up(const __grid_constant__ IsMember p, HashSet<Key> set, int64_t pitch, QuerySpans spans) {
  using W = KeyWord<Key>;
  extern __shared__ __align__(16) std::byte shared[];
  QueryStream<Key, uint8_t> stream(spans, p.queries, reinterpret_cast<uint8_t*>(p.found));
  const int64_t own = map_entry(p.members.map, spans.entry());
  if constexpr (kShared) {
    const Key* members = reinterpret_cast<const Key*>(p.members.data) + own * p.n;
    const auto member = [&](uint32_t i) { return __ldg(members + min(i, uint32_t(p.n) - 1)); };
    Key next = member(threadIdx.x);
    set.slots = reinterpret_cast<W*>(shared);
    for (uint32_t i = threadIdx.x; i <= set.size; i += blockDim.x) set.slots[i] = set.kEmpty;
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < p.n; i += blockDim.x)
      insert(set, std::exchange(next, member(i + blockDim.x)));
    __syncthreads();
  } else {
    set.slots += own * pitch;
  }

  stream.run([&]<int kCount>(const Key(&queries)[kCount], uint8_t* found) {
    W keys[kCount], held[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      keys[i] = set.codec.encode(queries[i]), held[i] = set.slots[set.home(keys[i])];
#pragma unroll
    for (int i = 0; i < kCount; ++i) found[i] = set.contains(keys[i], held[i]);
  });
}

template <class Key>
void answer(const IsMember& p, Stream stream) {
  using W = KeyWord<Key>;
  const KeyCodec<Key> codec(p.type, false);
  const int64_t size = slots_for(p.n, std::min(kSharedSetBytes, max_shared_bytes()) / sizeof(W) - 1);
  const int64_t bytes = (size + 1) * sizeof(W);
  const bool is_shared = take_path("is_member.shared_set", bytes <= max_shared_bytes());
  // A block has enough threads for its members, and otherwise few, so as to reach more multiprocessors.
  const int64_t share = std::min(p.m, p.batch * p.m / multiprocessors());
  const int64_t wanted = std::max(share / kTurnQueries<Key>, is_shared ? p.n / 2 : 0);
  const int threads = clamp(std::bit_ceil<uint64_t>(wanted), kLeastThreads, QuerySpans::kMostThreads);
  const QuerySpans spans(p.batch, p.m, threads, kTurnQueries<Key>);
  if (is_shared) {
    return launch(look_up<Key, true>, {p.batch * spans.count, threads, bytes}, stream, p,
                  HashSet<Key>{nullptr, uint32_t(size), codec}, int64_t{0}, spans);
  }
  note_path("is_member.global_set");
  const int64_t sets = entries_of(p.members.map, p.batch), pitch = scratch_words(p.n);
  const HashSet<Key> set{Workspace(p.scratch).take<W>(sets * pitch), uint32_t(slots_for(p.n, 0)), codec};
  check(cudaMemsetAsync(set.slots, 0xff, sets * pitch * sizeof(W), stream));
  launch(build_sets<Key>, {ceil_div(sets * p.n, kLeastThreads), kLeastThreads}, stream, set, pitch,
         reinterpret_cast<const Key*>(p.members.data), sets * p.n, Divisor<uint64_t>(p.n));
  launch(look_up<Key, false>, {p.batch * spans.count, threads}, stream, p, set, pitch, spans);
}

}  // namespace
}  // namespace gatherops::membership

namespace gatherops {

void run(const IsMember& p, Stream stream) {
  with_word(p.type.bytes, [&]<class Key>(Key) { membership::answer<Key>(p, stream); });
}

}  // namespace gatherops
