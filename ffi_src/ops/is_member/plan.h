// How large the hash sets of the members are, and the sizes by which the CUDA kernels are chosen.
#pragma once

#include "base/portable.h"

namespace gatherops::membership {

// Slots for each member. In a sparse set nearly every query is settled by its first probe, so a set is as
// sparse as fits the fast memory.
constexpr int kLeastSlotsPerMember = 4;
constexpr int kMostSlotsPerMember = 16;
constexpr int kCpuCacheBytes = 256 << 10;
constexpr int kSharedSetBytes = 96 << 10;

constexpr int kLeastThreads = 128;

// The slots of a set of `n` members that should stay within `room` slots.
constexpr int64_t slots_for(int64_t n, int64_t room) {
  return clamp(clamp(room, kLeastSlotsPerMember * n, kMostSlotsPerMember * n), 1, UINT32_MAX);
}

// The words of a set in scratch memory: its slots and one more, as whole vectors.
constexpr int64_t scratch_words(int64_t n) { return round_up(slots_for(n, 0) + 1, 4); }

}  // namespace gatherops::membership
