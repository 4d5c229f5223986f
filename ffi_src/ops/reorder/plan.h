// The grids of the two CUDA kernels of reorder, and the sizes by which one is chosen.
#pragma once

#include <algorithm>
#include <bit>

#include "ops/reorder/problem.h"

namespace gatherops {

// For strips.cu. How much moves is known only on the device, so the grid fills the GPU once.
struct StripsPlan {
  int threads;
  int64_t groups;
  int64_t entries, blocks;  // of a group

  // A thread moves `items` words at a time.
  StripsPlan(const Reorder& p, int word_bytes, int items, int processors) {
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

// For teams.cu. A unit is an entry in one plane.
struct TeamsPlan {
  static constexpr int kItems = 4;  // the words that a thread moves at a time

  int team, threads;      // of a beam, and of a block
  int64_t units, groups;  // of a block, and how many such groups there are
  int64_t turns;          // the blocks that share a group

  // Strips give each entry blocks of its own, which pays only if the entries are few and large.
  static bool suits(const Reorder& p, int processors) {
    constexpr int kMostBytes = 4096, kManyEntries = 4;  // adjacent in an entry, and for each multiprocessor
    const bool is_countable = std::max(p.entries() * p.planes(), p.slices * p.slice_bytes) <= INT32_MAX / 2;
    return is_countable &&
           (p.beams * p.beam_stride() <= kMostBytes || p.entries() >= kManyEntries * processors);
  }

  TeamsPlan(const Reorder& p, int word_bytes, int processors) {
    constexpr int kUsualThreads = 256, kResident = 2048;  // of a block, and of a multiprocessor
    constexpr int kLanes = 32, kLineBytes = 128;

    // Few threads with several words each work out fewer moves. Two vectors still fill a sector.
    const int64_t words = p.beam_stride() / word_bytes;
    const int64_t wanted = std::max<int64_t>(ceil_div(words, kItems), words > 1 && word_bytes == 16 ? 2 : 1);
    team = std::min<int64_t>({wanted, kLineBytes / word_bytes, kLanes, Reorder::kMaxBeams / p.beams});
    units = std::max(1, kUsualThreads / (p.beams * team));
    threads = round_up(units * p.beams * team, kLanes);
    groups = ceil_div(p.entries() * p.planes(), units);
    const int64_t rounds = ceil_div(p.slices * p.slice_bytes / word_bytes, team * kItems);
    turns = std::min(rounds, ceil_div(processors * kResident, groups * threads));
  }
};

}  // namespace gatherops
