// A stable sort along the middle axis of [outer, n, inner], in the order of base/keys.h.
#pragma once

#include <optional>

#include "base/keys.h"
#include "base/workspace.h"
#include "ops/sort/scratch.h"

namespace gatherops {

struct Sort {
  int64_t outer;
  int64_t n;  // below 2^31
  int64_t inner;
  KeyType type;
  bool descending;
  const void* x;
  void* values;       // with the bits of the input; null if not wanted
  int32_t* indices;   // null if not wanted
  Workspace scratch;  // rows() * scratch_size(...)
  // Whether the keys differ in few of their bytes, as ids and labels do. Radix passes skip the other bytes.
  // Without this hint, the sort guesses from the type.
  std::optional<bool> has_few_digits;

  GATHEROPS_HD int64_t rows() const { return outer * inner; }

  // `interleaved` says whether `inner` may exceed 1.
  static ScratchSize scratch_size(int64_t n, int key_bytes, bool with_indices, bool interleaved) {
    return sorting::scratch_size(n, key_bytes, with_indices, interleaved);
  }
};

// The first `keep` elements of each sorted row, so the results are [outer, keep, inner]. Only the CPU has it.
struct SortPrefix {
  Sort sort;
  int64_t keep;
};

void run(const Sort&, const ThreadPool&);
void run(const Sort&, Stream);
void run(const SortPrefix&, const ThreadPool&);

}  // namespace gatherops
