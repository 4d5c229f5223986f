// A stable sort of each row by group, its inverse, and the size of each group. Ids out of range form one more
// group, which comes last and has no size.
#pragma once

#include "base/int_array.h"
#include "ops/group_by/plan.h"

namespace gatherops {

struct GroupBy {
  int64_t rows;
  int64_t n;          // from 1 to 2^31 - 1
  int64_t groups;     // from 0 to 2^31 - 1
  IntArray ids;       // [rows, n]
  int32_t* order;     // [rows, n]
  int32_t* inverse;   // [rows, n]
  int32_t* sizes;     // [rows, groups]
  Workspace scratch;  // rows * scratch_size(...)

  static ScratchSize scratch_size(int64_t n, int64_t groups) { return grouping::scratch_size(n, groups); }
};

void run(const GroupBy&, const ThreadPool&);
void run(const GroupBy&, Stream);

}  // namespace gatherops
