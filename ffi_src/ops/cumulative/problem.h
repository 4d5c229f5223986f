// The running sum, minimum or maximum along the middle axis of [outer, n, inner]: an inclusive scan.
#pragma once

#include "base/workspace.h"
#include "engines/reduce/reduction.h"

namespace gatherops {

struct Cumulative {
  int64_t outer, n, inner;
  Reduction reduction;
  bool reverse;
  KeyType type;   // of x; no float in a sum
  int out_bytes;  // more than type.bytes only in a sum
  const std::byte* x;
  std::byte* out;
  Workspace scratch;  // outer * inner * cumulative::scratch_size(...)
};

void run(const Cumulative&, const ThreadPool&);
void run(const Cumulative&, Stream);

}  // namespace gatherops
