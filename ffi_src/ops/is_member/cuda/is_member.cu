// The members go into a hash set, in which each thread looks up a few queries at a time. Queries are read
// once and answers are written once. Where a member lands depends on the order of the atomics; no answer
// does.
//
// If the set fits shared memory, each block builds its own. Otherwise one kernel builds the sets in scratch
// memory, and a second one reads them.
#include "base/cuda/launch.cuh"
#include "base/cuda/map_entry.cuh"
#include "base/cuda/prefetch.cuh"
#include "base/paths.h"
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
__global__ void __launch_bounds__(kMostThreads)
    look_up(const __grid_constant__ IsMember p, HashSet<Key> set, int64_t pitch, uint32_t blocks_per_entry) {
  using W = KeyWord<Key>;
  extern __shared__ __align__(16) std::byte shared[];
  const uint32_t entry = blockIdx.x / blocks_per_entry;
  const Key* queries = reinterpret_cast<const Key*>(p.queries.data) + map_entry(p.queries.map, entry) * p.m;
  bool* found = p.found + entry * p.m;

  // A warp takes kItems * kWarp adjacent queries at a time, and loads them one turn ahead.
  const int64_t stride = int64_t{blocks_per_entry} * blockDim.x * kItems;
  int64_t first =
      (int64_t{blockIdx.x % blocks_per_entry} * blockDim.x + threadIdx.x - lane_index()) * kItems +
      lane_index();
  Key ahead[kItems] = {};
  const auto load_ahead = [&](int64_t from) {
    const int left = clamp(p.m - from, 0, kItems * kWarp);
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (i * kWarp < left) ahead[i] = __ldcs(queries + from + i * kWarp);
    }
  };
  load_ahead(first);

  const int64_t own = map_entry(p.members.map, entry);
  if constexpr (kShared) {
    set.slots = reinterpret_cast<W*>(shared);
    for (uint32_t i = threadIdx.x; i <= set.size; i += blockDim.x) set.slots[i] = set.kEmpty;
    const Key* members = reinterpret_cast<const Key*>(p.members.data) + own * p.n;
    prefetch_l2(members, p.n);
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < p.n; i += blockDim.x) insert(set, __ldg(members + i));
    __syncthreads();
  } else {
    set.slots += own * pitch;
  }

  for (; first < p.m; first += stride) {
    W keys[kItems], held[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) keys[i] = set.codec.encode(ahead[i]);
    load_ahead(first + stride);
#pragma unroll
    for (int i = 0; i < kItems; ++i) held[i] = set.slots[set.home(keys[i])];
    const int left = min(p.m - first, int64_t{kItems * kWarp});
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const bool is_found = set.contains(keys[i], held[i]);
      if (i * kWarp < left) found[first + i * kWarp] = is_found;
    }
  }
}

template <class Key>
void answer(const IsMember& p, Stream stream) {
  using W = KeyWord<Key>;
  const KeyCodec<Key> codec(p.type, false);
  // A block has enough threads for its members, and otherwise few, so as to reach more multiprocessors.
  const int64_t share = std::min(p.m, p.batch * p.m / multiprocessors());
  const int threads = round_up(clamp(std::max(share / kItems, p.n / 2), kLeastThreads, kMostThreads), kWarp);
  const int64_t resident = multiprocessors() * (kMostThreads / threads);
  const int64_t blocks = clamp(resident / p.batch, 1, ceil_div(p.m, threads * kItems));

  const int64_t room = std::min(kSharedSetBytes, max_shared_bytes()) / sizeof(W) - 1;
  if (take_path("is_member.shared_set", kLeastSlotsPerMember * p.n <= room)) {
    const int64_t size = slots_for(p.n, room);
    return launch(look_up<Key, true>, {p.batch * blocks, threads, (size + 1) * int64_t{sizeof(W)}}, stream, p,
                  HashSet<Key>{nullptr, uint32_t(size), codec}, int64_t{0}, uint32_t(blocks));
  }
  note_path("is_member.global_set");
  const int64_t sets = entries_of(p.members.map, p.batch), pitch = scratch_words(p.n);
  const HashSet<Key> set{Workspace(p.scratch).take<W>(sets * pitch), uint32_t(kLeastSlotsPerMember * p.n),
                         codec};
  check(cudaMemsetAsync(set.slots, 0xff, sets * pitch * sizeof(W), stream));
  launch(build_sets<Key>, {ceil_div(sets * p.n, kLeastThreads), kLeastThreads}, stream, set, pitch,
         reinterpret_cast<const Key*>(p.members.data), sets * p.n, Divisor<uint64_t>(p.n));
  launch(look_up<Key, false>, {p.batch * blocks, threads}, stream, p, set, pitch, uint32_t(blocks));
}

}  // namespace
}  // namespace gatherops::membership

namespace gatherops {

void run(const IsMember& p, Stream stream) {
  with_word(p.type.bytes, [&]<class Key>(Key) { membership::answer<Key>(p, stream); });
}

}  // namespace gatherops
