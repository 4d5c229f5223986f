// The scratch of the CUDA kernels. They combine the updates in a table of words, which starts as zeros and is
// then turned into the result. No GPU is asked.
#pragma once

#include "ops/scatter_reduce/limbs.h"
#include "ops/scatter_reduce/problem.h"
#include "ops/sort/problem.h"

namespace gatherops::scattering {

// Wider slices are read whole, in the order of their ids, unless they are floats to be added.
constexpr int64_t kMaxNarrowWidth = 4;

constexpr bool sorts_ids(int64_t width, bool adds_floats) { return width > kMaxNarrowWidth && !adds_floats; }

// If there are more columns than multiprocessors, a block has a bin for each word only if those are few, or
// few for each of its updates. Otherwise clearing them would take too long.
constexpr int64_t kFewBins = 4096, kBinsPerUpdate = 4;

// Into how many parts for each multiprocessor the updates are cut, where the bins are only a cache.
constexpr int kCachingBlocks = 8;

// Floats are added in [limbs, batch, limit, width] words, after which one more has a bit for each limb in
// use. Other tables have the shape of the result, and are the result itself unless its elements are narrower
// than words.
inline int64_t own_table_bytes(int64_t count, int64_t results, int bytes, bool adds_floats) {
  if (adds_floats) return (Limbs(count).count() * results + 1) * sizeof(uint64_t);
  return bytes < word_bytes(bytes) ? results * word_bytes(bytes) : 0;
}

struct SortedUpdates {
  int32_t *ids, *order;

  // What is left of the scratch goes to the sort.
  SortedUpdates(Workspace& w, int64_t count) : ids(w.take<int32_t>(count)), order(w.take<int32_t>(count)) {}
};

inline ScratchSize scratch_size(int64_t count, int64_t limit, int64_t width, int bytes, bool adds_floats) {
  const bool sorts = sorts_ids(width, adds_floats);
  const int64_t own = Workspace::measure([&](Workspace& w) {
    w.take<std::byte>(own_table_bytes(count, limit * width, bytes, adds_floats));
    if (sorts) SortedUpdates(w, count);
  });
  const ScratchSize sort = sorts ? Sort::scratch_size(count, sizeof(int32_t), true, false) : ScratchSize{};
  return {own + sort.least, own + sort.preferred};
}

}  // namespace gatherops::scattering
