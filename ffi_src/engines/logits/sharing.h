// The rows of a batch that are copies of each other, because vmap shares their operands.
#pragma once

#include <initializer_list>
#include <span>

#include "base/divisor.h"

namespace gatherops {

// It sees the batch as [outer, copies, inner]. A distinct row is an entry of [outer, inner].
class Sharing {
 public:
  Sharing() = default;

  // Takes the largest run of adjacent dimensions of the batch along which all these shapes have size 1.
  Sharing(std::span<const int64_t> batch, std::initializer_list<std::span<const int64_t>> shapes) {
    int64_t below = 1, run = 1;
    for (size_t d = batch.size(); d-- > 0;) {
      bool is_shared = true;
      for (const std::span<const int64_t> shape : shapes) is_shared &= shape[d] == 1;
      below *= batch[d];
      run = is_shared ? run * batch[d] : 1;
      if (run > copies_) copies_ = run, inner_ = Divisor<uint64_t>(below / run);
    }
  }

  GATHEROPS_HD int64_t copies() const { return copies_; }

  GATHEROPS_HD int64_t row(int64_t distinct, int64_t copy = 0) const {
    if (copies_ == 1) return distinct;
    return distinct + (inner_.quotient(distinct) * (copies_ - 1) + copy) * inner_.value();
  }

 private:
  int64_t copies_ = 1;
  Divisor<uint64_t> inner_;
};

}  // namespace gatherops
