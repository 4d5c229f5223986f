// Top-k on the CPU.
#include <vector>

#include "common/thread_pool.h"
#include "top_k/problem.h"

namespace gatherops {

void run(const TopK& p, const ThreadPool& pool) {
  with_word(p.type.bytes, [&]<class Key>(Key) {
    const KeyCodec<Key> codec(p.type, p.largest);
    pool.for_ranges(p.rows, p.n * 64, [&](int64_t begin, int64_t end) {
      std::vector<std::pair<Key, int32_t>> pairs(p.n);
      for (int64_t row = begin; row < end; ++row) {
        const Key* x = static_cast<const Key*>(p.x) + row * p.n;
        for (int64_t i = 0; i < p.n; ++i) pairs[i] = {codec.encode(x[i]), i};
        std::partial_sort(pairs.begin(), pairs.begin() + p.k, pairs.end());
        for (int64_t i = 0; i < p.k; ++i) {
          p.indices[row * p.k + i] = pairs[i].second;
          static_cast<Key*>(p.values)[row * p.k + i] = x[pairs[i].second];
        }
      }
    });
  });
}

}  // namespace gatherops
