// Puts each entry's members into a hash set, and looks its queries up there.
#include "base/cpu/buffer.h"
#include "base/cpu/thread_pool.h"
#include "base/cpu/vectors.h"
#include "ops/is_member/hash_set.h"
#include "ops/is_member/plan.h"
#include "ops/is_member/problem.h"

namespace gatherops {
namespace {

using namespace membership;

constexpr int kProbeCost = 32;  // as bytes copied
constexpr int kChunk = 256;     // queries that are hashed at a time, in vectors

template <class Key>
void look_up(const HashSet<Key>& set, const Key* queries, int64_t m, bool* found) {
  for (int64_t first = 0; first < m; first += kChunk) {
    const int count = std::min<int64_t>(kChunk, m - first);
    KeyWord<Key> keys[kChunk];
    uint32_t homes[kChunk];
    for (int i = 0; i < count; ++i) keys[i] = set.codec.encode(queries[first + i]);
    for (int i = 0; i < count; ++i) homes[i] = set.home(keys[i]);
    for (int i = 0; i < count; ++i) found[first + i] = set.contains(keys[i], set.slots[homes[i]]);
  }
}

template <class Key>
void answer_entries(const IsMember& p, int64_t begin, int64_t end, const ThreadPool& pool) {
  using W = KeyWord<Key>;
  const int64_t size = slots_for(p.n, kCpuCacheBytes / sizeof(W));
  const CpuBuffer<W> slots(size + 1);
  const HashSet<Key> set{slots.data(), uint32_t(size), {p.type, false}};
  const Key* inserted = nullptr;
  for (int64_t entry = begin; entry < end; ++entry) {
    const Key* members = reinterpret_cast<const Key*>(p.members.data) + p.members.map(entry) * p.n;
    if (members != std::exchange(inserted, members)) {
      std::fill_n(set.slots, size + 1, set.kEmpty);
      for (int64_t i = 0; i < p.n; ++i) {
        set.insert(members[i],
                   [](W* slot, W old, W key) { return *slot == old ? std::exchange(*slot, key) : *slot; });
      }
    }
    const Key* queries = reinterpret_cast<const Key*>(p.queries.data) + p.queries.map(entry) * p.m;
    bool* found = p.found + entry * p.m;
    pool.for_ranges(p.m, kProbeCost, [&](int64_t first, int64_t last) {
      vectorized([=] { look_up(set, queries + first, last - first, found + first); });
    });
  }
}

}  // namespace

void run(const IsMember& p, const ThreadPool& pool) {
  with_word(p.type.bytes, [&]<class Key>(Key) {
    pool.for_ranges(p.batch, kProbeCost * (p.n + p.m), [&](int64_t begin, int64_t end) {
      answer_entries<Key>(p, begin, end, pool.within(p.batch));
    });
  });
}

}  // namespace gatherops
