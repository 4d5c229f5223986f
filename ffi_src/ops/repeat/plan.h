// When CUDA takes which kernel for a repeat and for its gradient.
#pragma once

#include "base/portable.h"

namespace gatherops::repeating {

// Whether every block of a ragged repeat should scan all the counts itself, which saves a launch. That pays
// if the counts are very few, or if the result is so small that the blocks are few.
constexpr bool scanning_in_blocks_pays(int64_t counts, int64_t result_bytes) {
  return counts <= (result_bytes <= 16 << 20 ? 8192 : 512);
}

// A thread of a direct sum adds up to this many slices alone. More are shared among a team of lanes.
constexpr int64_t kMaxFewTimes = 8;

// Whether to sum straight from global memory. The input must be too small for the loads of tiles to overlap
// their sums, and a team needs slices so narrow that its loads are adjacent.
constexpr bool direct_sums_pay(int64_t slices, int64_t times, int64_t slice_bytes) {
  const int64_t bytes = slices * (times > 0 ? times : 1) * slice_bytes;
  return times <= (slice_bytes <= 16 ? 2048 : kMaxFewTimes) && bytes <= 32 << 20;
}

// A block that streams through a long sum reads strips of this many bytes, or narrower ones to make
// kMinStreams blocks.
constexpr int64_t kStreamBytes = 512, kMinStreams = 256;

// If a thread would have more than kMaxThreadSlices, sums are divided to make about kWantedStreams blocks. A
// thread keeps kMinThreadSlices, or twice as many if that still makes half of kMinStreams blocks.
constexpr int64_t kWantedStreams = 2048, kMaxThreadSlices = 64, kMinThreadSlices = 16;

}  // namespace gatherops::repeating
