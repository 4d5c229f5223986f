// group_by on the CPU, by counting.
#include <vector>

#include "common/thread_pool.h"
#include "group_by/problem.h"

namespace gatherops {

void run(const GroupBy& p, const ThreadPool& pool) {
  pool.for_ranges(p.rows, p.n * 32 + p.groups * 8, [&](int64_t begin, int64_t end) {
    std::vector<int32_t> next(p.groups + 1);
    for (int64_t row = begin; row < end; ++row) {
      std::fill(next.begin(), next.end(), 0);
      for (int64_t i = 0; i < p.n; ++i) ++next[p.group_of(p.ids[row * p.n + i])];
      std::copy_n(next.begin(), p.groups, p.sizes + row * p.groups);
      int32_t start = 0;
      for (int32_t& count : next) count = std::exchange(start, start + count);
      for (int64_t i = 0; i < p.n; ++i) {
        const int32_t place = next[p.group_of(p.ids[row * p.n + i])]++;
        p.inverse[row * p.n + i] = place;
        p.order[row * p.n + place] = i;
      }
    }
  });
}

}  // namespace gatherops
