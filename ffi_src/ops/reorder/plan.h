// The grid of the CUDA reorder. How much moves is known only on the device, so the grid fills the GPU once.
#pragma once

#include <algorithm>
#include <bit>

#include "ops/reorder/problem.h"

namespace gatherops {

struct ReorderPlan {
  int threads;
  int64_t groups;
  int64_t entries, blocks;  // of a group

  // A thread moves `items` words at a time.
  ReorderPlan(const Reorder& p, int word_bytes, int items, int processors) {
    constexpr int kUsualThreads = 512, kResident = 1024;  // of a block, and of a multiprocessor
    constexpr int kLanes = 32, kLineBytes = 128;
    constexpr int kLeastBlocks = 4;  // for each entry on average, so that there are some to share out

    // A team should cover a cache line if it can, and need not cover more than its beam.
    const int64_t useful = p.beams * ceil_div(p.slices * p.slice_bytes / word_bytes, items);
    const int64_t wanted = std::max(kUsualThreads, p.beams * kLineBytes / word_bytes);
    threads = std::bit_ceil<uint32_t>(clamp(std::min(wanted, useful), kLanes, Reorder::kMaxBeams));

    groups = ceil_div(p.entries(), std::min(kLanes, threads / p.beams));
    entries = ceil_div(p.entries(), groups);
    const int64_t resident = processors * (kResident / threads);
    blocks = std::min(std::max(resident / groups, entries * kLeastBlocks),
                      entries * p.planes() * ceil_div(useful, threads));
  }
};

}  // namespace gatherops
