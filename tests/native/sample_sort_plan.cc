// A sample sort's samples lie in order within the row, and its windows sort a bucket of any size stably.
// The parts of a split row have tiles of their own, whose runs a block's threads cover.
#include <algorithm>
#include <cassert>
#include <random>
#include <vector>

#include "ops/sort/cuda/sample_sort/steps.h"

using namespace gatherops::sorting;

void check_samples(int64_t n, int64_t count, uint32_t seed) {
  const Sampling sampling(n, count, seed);
  for (uint32_t i = 1; i < count; ++i) assert(sampling.position(i - 1) < sampling.position(i));
  assert(sampling.position(count - 1) < n);
}

void check_windows(uint32_t size, uint32_t capacity, std::mt19937& random) {
  std::vector<std::pair<int, int>> bucket(size);
  for (uint32_t i = 0; i < size; ++i) bucket[i] = {int(random() % 9) - int(i * (size % 2)), i};
  uint32_t gathered = 0;
  WindowWalk walk(capacity);
  do {
    const uint32_t end = std::min(walk.first() + capacity, size);
    assert(walk.first() < end && (walk.is_gathering() ? walk.first() == gathered : gathered == size));
    if (walk.is_gathering()) gathered = end;
    std::stable_sort(bucket.begin() + walk.first(), bucket.begin() + end,
                     [](auto a, auto b) { return a.first < b.first; });
  } while (walk.advance(size));
  assert(gathered == size && std::ranges::is_sorted(bucket));
}

void check_parts(int64_t n, std::mt19937& random) {
  const SamplePlan plan{.parts = 70, .n = n, .tile_threads = 256, .bucket_threads = 416, .is_split = true};
  int64_t offset = 0, deviation = 0;
  for (int64_t part = 0; part < plan.parts; ++part) {
    deviation = part % 2 ? -deviation : random() % (n / 2);
    const uint32_t tiles = gatherops::ceil_div(n + deviation, plan.tile_size());
    assert(plan.first_tile(part, offset) + tiles <= plan.first_tile(part + 1, offset + n + deviation));
    const Runs runs(tiles, plan.bucket_threads);
    assert(runs.warps * 32 <= plan.bucket_threads && runs.warps * 32 * runs.share >= tiles);
    offset += n + deviation;
  }
  assert(plan.first_tile(plan.parts, offset) == plan.all_tiles());
}

int main() {
  std::mt19937 random;
  for (int64_t n : {4096, 20'001, 524'288, 3'000'000}) check_parts(n, random);
  for (int64_t n : {4096, 4097, 151'936, 8'191'999, INT32_MAX}) {
    for (int64_t count : {1, 16, 1000, 4096}) check_samples(n, count, random());
  }
  for (uint32_t sample = 0; sample < 4096; ++sample)
    assert(Sampling(600, 4096, random()).position(sample) < 600);
  for (uint32_t capacity : {2, 8, 30}) {
    for (uint32_t size = 1; size < 200; ++size) check_windows(size, capacity, random);
  }
}
