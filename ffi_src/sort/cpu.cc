// Sorting on the CPU.
#include <vector>

#include "common/thread_pool.h"
#include "sort/problem.h"

namespace gatherops {

void run(const Sort& p, const ThreadPool& pool) {
  with_word(p.type.bytes, [&]<class Key>(Key) {
    const KeyCodec<Key> codec(p.type, p.descending);
    const Key* x = static_cast<const Key*>(p.x);
    pool.for_ranges(p.rows(), p.n * 256, [&](int64_t begin, int64_t end) {
      std::vector<std::pair<Key, int32_t>> pairs(p.n);
      for (int64_t row = begin; row < end; ++row) {
        const int64_t base = row / p.inner * p.n * p.inner + row % p.inner;
        for (int64_t i = 0; i < p.n; ++i) pairs[i] = {codec.encode(x[base + i * p.inner]), i};
        std::sort(pairs.begin(), pairs.end());
        for (int64_t i = 0; i < p.n; ++i) {
          if (p.indices) p.indices[base + i * p.inner] = pairs[i].second;
          if (p.values) static_cast<Key*>(p.values)[base + i * p.inner] = x[base + pairs[i].second * p.inner];
        }
      }
    });
  });
}

}  // namespace gatherops
