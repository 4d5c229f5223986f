// A stable sort of each row by group, its inverse, and the size of each group.
#pragma once

#include "common/int_array.h"
#include "common/workspace.h"

namespace gatherops {

struct GroupBy {
  int64_t rows;
  int64_t n;          // from 1 to 2^31 - 1
  int64_t groups;     // from 0 to 2^31 - 1
  IntArray ids;       // [rows, n]
  int32_t* order;     // [rows, n]
  int32_t* inverse;   // [rows, n]
  int32_t* sizes;     // [rows, groups]
  Workspace scratch;  // rows * scratch_bytes(...)

  // Ids out of range form one more group, which comes last and has no size.
  GATHEROPS_HD uint32_t group_of(int64_t id) const { return id >= 0 && id < groups ? id : groups; }

  static int64_t scratch_bytes(int64_t n, int64_t groups) { return 0; }
};

void run(const GroupBy&, const ThreadPool&);
void run(const GroupBy&, Stream);

}  // namespace gatherops
