// For each query, whether it equals one of its entry's members. A NaN equals nothing, and -0 equals +0.
#pragma once

#include "base/batch_map.h"
#include "base/keys.h"
#include "base/workspace.h"

namespace gatherops {

struct IsMember {
  int64_t batch;
  int64_t n;  // from 1 to 2^31 - 1
  int64_t m;
  KeyType type;
  Batched members;    // [batch, n]
  Batched queries;    // [batch, m]
  bool* found;        // [batch, m]
  Workspace scratch;  // scratch_size(...) for each entry that `members` has

  static ScratchSize scratch_size(int64_t n, int key_bytes);
};

void run(const IsMember&, const ThreadPool&);
void run(const IsMember&, Stream);

}  // namespace gatherops
