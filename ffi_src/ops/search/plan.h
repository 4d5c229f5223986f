// The sizes by which the CUDA search chooses and shapes its kernels.
#pragma once

#include "base/portable.h"

namespace gatherops::searching {

// The kernel that holds the top of the probes' tree in shared memory.
constexpr int kLeastTreeThreads = 256;
constexpr int kMaxTreeLevels = 13;

// Each block builds its own tree, which takes many queries to repay.
constexpr bool tree_pays(int64_t batch, int64_t n, int64_t m) {
  return batch * m >= 1 << 19 && m >= clamp(8 * n, 2048, 8192);
}

// The kernel that gives a block whole entries.
constexpr int kItems = 4;  // queries that a thread bisects in step
constexpr int kEntryThreads = 256;
constexpr int kEntryTile = kEntryThreads * kItems;
constexpr int kMaxStagedBytes = 32 << 10;  // of tables in shared memory
constexpr int kMaxStagedPerQuery = 8;      // elements; a longer table is mostly never probed

}  // namespace gatherops::searching
