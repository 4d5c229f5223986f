// The chunks into which the CUDA kernel divides its lists of terms, and the scratch that holds those lists.
#pragma once

#include <vector>

#include "ops/gathered_sum/problem.h"
#include "ops/sort/problem.h"

namespace gatherops::gathered {

constexpr int kColumns = 4;  // of a thread. They must belong to one head.

// Long chunks leave few partial sums. The lists of those are short, so short chunks keep more threads busy.
constexpr int kFirstChunk = 128, kLaterChunk = 32;

// Terms in the order of their targets. Those of the first list are picks, and all others are partial sums.
struct List {
  int64_t count;
  int chunk;
  int32_t* targets;
  float* partials;  // [count, width]

  int64_t chunks() const { return ceil_div(count, chunk); }
};

struct Lists {
  int32_t* order;          // the number of each pick of the first list
  std::vector<List> each;  // every chunk of one leaves two terms to the next, and the last has one chunk

  // What is left of the scratch goes to the sort.
  Lists(Workspace& w, int64_t count, int64_t width)
      : order(w.take<int32_t>(count)), each{{count, kFirstChunk, w.take<int32_t>(count), nullptr}} {
    while (each.back().chunks() > 1) {
      const int64_t terms = 2 * each.back().chunks();
      each.push_back({terms, kLaterChunk, w.take<int32_t>(terms), w.take<float>(terms * width)});
    }
  }
};

inline ScratchSize scratch_size(int64_t count, int64_t width) {
  const int64_t own = Workspace::measure([&](Workspace& w) { Lists(w, count, width); });
  const ScratchSize sort = Sort::scratch_size(count, sizeof(int32_t), true, false);
  return {own + sort.least, own + sort.preferred};
}

}  // namespace gatherops::gathered
