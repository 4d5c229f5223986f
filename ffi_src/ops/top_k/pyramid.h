// Shrinks the selection from a long row to a few small ones.
//
// Divide a row into chunks of adjacent elements, and rank the chunks by their best element, ties by position.
// The best k elements then lie in the best k chunks. So one streaming pass leaves two small selections, k of
// the chunks and k of their elements, whose sizes do not depend on the data. A pyramid repeats that step.
#pragma once

#include <algorithm>

#include "engines/select/chunks.h"

namespace gatherops::topk {

using namespace selection;

constexpr int kMinPyramidRow = 4096;
// The least n / k at which a pyramid pays, since it reads k chunks twice. It pays sooner where the selections
// are launches of their own, which read their keys several times.
constexpr int kMinRatioForBlock = 64;
constexpr int kMinRatioForStages = 32;
constexpr int kMaxTop = 16384;       // a level this short needs none above it
constexpr int kGatherBudget = 8192;  // chunks grow while k of them hold no more elements
constexpr int kMaxLevels = 6;

// The keys that one block holds in registers.
constexpr int64_t block_capacity(int key_bytes) { return key_bytes == 8 ? 16384 : 32768; }

// Level 0 is the input. Element i of each further level is the best of chunk i of the level below.
struct Pyramid {
  int levels = 1;
  int64_t n[kMaxLevels] = {};
  int chunk_shift[kMaxLevels] = {};

  explicit Pyramid(int64_t row) { n[0] = row; }

  int64_t top() const { return n[levels - 1]; }

  // The two selections are smallest with chunks of sqrt(n / k) elements.
  void add_level(int64_t k, int64_t gather_budget) {
    const int64_t below = top();
    int shift = kItemShift;
    while (shift < kMaxChunkShift && (k << (shift + 1)) <= gather_budget && (k << (2 * shift + 1)) <= below) {
      ++shift;
    }
    chunk_shift[levels - 1] = shift;
    n[levels++] = round_up(ceil_div(max_slots(below), int64_t{1} << shift), kThreadItems);
  }

  // Whether one block holds the keys of each selection, wherever the row begins.
  bool suits_block(int64_t k, int key_bytes) const {
    return (levels == 1 ? max_slots(n[0]) : k * kThreadItems) <= block_capacity(key_bytes);
  }
};

// Returns the fastest pyramid, which is the input alone where no level pays. If k chunks exceed a block, it
// has at most one level above the input.
inline Pyramid best_pyramid(int64_t n, int64_t k, int key_bytes) {
  Pyramid pyramid(n);
  if (k * kThreadItems > block_capacity(key_bytes)) {
    if (n >= k * kMinRatioForStages) pyramid.add_level(k, n);
  } else if (!pyramid.suits_block(k, key_bytes) || (n >= kMinPyramidRow && n >= k * kMinRatioForBlock)) {
    do {
      pyramid.add_level(k, kGatherBudget);
    } while (pyramid.top() > std::max<int64_t>(kMaxTop, k * kThreadItems));
  }
  return pyramid;
}

}  // namespace gatherops::topk
