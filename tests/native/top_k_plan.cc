// What the CUDA top-k's kernels assume of its plan, and the limits on its scratch and its sort's, for every
// length up to the limit.
#include <cassert>
#include <set>

#include "ops/top_k/problem.h"

using namespace gatherops;
using namespace gatherops::topk;

void check_levels(const Pyramid& pyramid) {
  assert(pyramid.levels <= kMaxLevels);
  for (int level = 1; level < pyramid.levels; ++level) {
    const int shift = pyramid.chunk_shift[level - 1];
    assert(shift >= kItemShift && shift <= kMaxChunkShift);
    assert(pyramid.n[level] % kThreadItems == 0 &&
           pyramid.n[level] << shift >= max_slots(pyramid.n[level - 1]));
  }
}

void check_plan(int64_t n, int64_t k, int key_bytes) {
  const Pyramid pyramid = best_pyramid(n, k, key_bytes);
  check_levels(pyramid);
  assert(pyramid.top() >= k);
  if (pyramid.suits_block(k, key_bytes)) {
    assert(pyramid.top() <= block_capacity(key_bytes));
    for (int level = 1; level < pyramid.levels; ++level) {
      assert(pyramid.n[level] >= k && k << pyramid.chunk_shift[level - 1] <= block_capacity(key_bytes));
    }
  } else {
    assert(pyramid.levels <= 2 && k > kMaxRankedK);
  }

  constexpr int64_t kRows = 3;
  const auto [least, preferred] = TopK::scratch_size(n, k, key_bytes);
  assert(least <= preferred);
  if (k <= n / kSmallKRatio) assert(10 * preferred < n * key_bytes);
  if (k == n) return;
  assert(Plan::frugal(kRows, k, key_bytes, Pyramid(n)).bytes() <= kRows * least);
  // The positions of bytes are so large beside them that a tenth of the input may leave no room for a
  // pyramid.
  if (key_bytes > 1) assert(Plan::frugal(kRows, k, key_bytes, pyramid).bytes(true) <= kRows * preferred);
}

int main() {
  std::set<int64_t> sizes{INT32_MAX};
  for (int64_t size = 1; size < INT32_MAX; size += size / 20 + 1) sizes.insert(size);
  for (int bit = 5; bit < 31; ++bit) {
    for (int offset = -kThreadItems; offset <= 1; ++offset) sizes.insert((int64_t{1} << bit) + offset);
  }
  for (int key_bytes : {1, 2, 4, 8}) {
    for (int64_t n : sizes) {
      for (auto k = sizes.begin(); k != sizes.upper_bound(n); ++k) check_plan(n, *k, key_bytes);
      if (n >= kSmallKRatio) check_plan(n, n / kSmallKRatio, key_bytes);
      const ScratchSize sort = Sort::scratch_size(n, key_bytes, true, true);
      assert(sort.least <= sort.preferred && 10 * sort.preferred <= 11 * n * (key_bytes + 4));
    }
  }
}
