// Which rows of logits are short. On CUDA, a team of threads holds such a row in registers.
#pragma once

#include <bit>

#include "base/portable.h"

namespace gatherops {

constexpr int kTeamBlock = 128;  // threads, which make up one team or several
constexpr int kMaxTeamItems = 32;
constexpr int64_t kMaxTeamRow = kTeamBlock * kMaxTeamItems;

// A team's shape follows from the length of the rows alone, so a row is summed in one order in any batch.
struct TeamShape {
  int shift;  // a team has 2^shift threads
  int items;  // adjacent logits that each of them has room for

  explicit TeamShape(int64_t n)
      : shift(std::bit_width(uint32_t(n - 1) / kMaxTeamItems)), items(ceil_div(n, int64_t{1} << shift)) {
    with_constant_items([&](int compiled) { items = compiled; });
  }

  int64_t blocks(int64_t teams) const { return ceil_div(teams << shift, kTeamBlock); }

  template <class F>
  void with_constant_items(F f) const {
    with_items<4, 8, 16, 24, kMaxTeamItems>(items, f);
  }
};

// With no more items than this, a team is always a single thread.
constexpr int kMaxLoneItems = kMaxTeamItems / 2;

// Up to this length, teams sum the softmax of a row. It holds for score_tokens and top_log_probs alike, which
// must give a token the same bits.
constexpr int64_t kMaxTeamSoftmax = 2048;

// Up to this length, the CPU kernels take rows side by side, each in one lane of their vectors.
constexpr int kMaxGroupedRow = 128;

}  // namespace gatherops
