// The sizes by which the CUDA search chooses and shapes its kernels.
#pragma once

namespace gatherops::searching {

constexpr int kItems = 4;  // queries that a thread bisects in step

// The kernel that holds the top of the probes' tree in shared memory.
constexpr int kTreeThreads = 1024;
constexpr int kLeastTreeQueries = 2048;  // in one entry
constexpr int kMaxTreeLevels = 13;

// The kernel that gives a block whole entries.
constexpr int kEntryThreads = 256;
constexpr int kEntryTile = kEntryThreads * kItems;
constexpr int kMaxStagedBytes = 32 << 10;  // of tables in shared memory
constexpr int kMaxStagedPerQuery = 8;      // elements; a longer table is mostly never probed

}  // namespace gatherops::searching
