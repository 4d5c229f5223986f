// How the CUDA kernels share out a row's tokens, and how large a block's table of marks is.
#pragma once

#include <algorithm>
#include <bit>

#include "ops/edit_logits/problem.h"

namespace gatherops::editing {

// Up to so many listed ids, comparing each with all others is quicker than building a table.
constexpr int kMostForPairs = 32;
constexpr int kMaxThreads = 1024;

// The vocabulary is dealt out to 2^bits classes in chunks of neighbouring tokens, like cards. So the classes
// are equally busy, although frequent tokens have low ids.
struct TokenClass {
  static constexpr int kChunkBits = 4, kChunk = 1 << kChunkBits;

  uint32_t number, bits;

  // The most tokens that a class has, of a vocabulary of n.
  GATHEROPS_HD uint32_t size(uint32_t n) const { return (((n - 1) >> kChunkBits >> bits) + 1) * kChunk; }
  GATHEROPS_HD bool has(uint32_t token) const { return (token >> kChunkBits & ((1u << bits) - 1)) == number; }

  // A token's place among those of its class, and the inverse.
  GATHEROPS_HD uint32_t place_of(uint32_t token) const {
    return (token >> kChunkBits >> bits) * kChunk + token % kChunk;
  }
  GATHEROPS_HD uint32_t token_at(uint32_t place) const {
    return (place >> kChunkBits << bits | number) * kChunk + place % kChunk;
  }

  // Moves on to the first of this class's two halves.
  GATHEROPS_HD void split() { ++bits; }

  // Moves on to the next of the classes that splitting one of `first_bits` has made, if there is one.
  GATHEROPS_HD bool advance(uint32_t first_bits) {
    for (; bits > first_bits; --bits) {
      number ^= 1u << (bits - 1);
      if (number >> (bits - 1)) return true;
    }
    return false;
  }
};

// A block takes one class of one row. Its table has a slot for each token of the class if that is not much
// more than the row lists. Otherwise it is a hash table, which an even share of the ids fills at most half.
struct TablePlan {
  static constexpr int kLeastSlots = 2 * TokenClass::kChunk;

  uint32_t class_bits = 0, slots = 0;
  bool is_hashed = false;
  int threads;
  int64_t shared_bytes = 0;

  TablePlan(const EditLogits& p, int processors, int shared_room) {
    // Every block reads all ids, so more classes than this only help where the table would not fit.
    constexpr int kMostBitsToFillGpu = 4, kLeastIdsOfBlock = 512;
    constexpr int kIdsOfThread = 2, kLanes = 32;

    while (class_bits < kMostBitsToFillGpu && p.rows << (class_bits + 1) <= processors &&
           p.listed() >> (class_bits + 1) >= kLeastIdsOfBlock) {
      ++class_bits;
    }
    const int64_t slot_bytes = sizeof(uint32_t) + (p.bias_length > 0) * sizeof(float);
    for (;; ++class_bits) {
      const int64_t all = TokenClass{0, class_bits}.size(p.n);
      const int64_t hashed = std::bit_ceil<uint64_t>(std::max(2 * p.listed() >> class_bits, kLeastSlots));
      const int64_t all_bytes = all * slot_bytes, hashed_bytes = hashed * (slot_bytes + sizeof(uint32_t));
      is_hashed = hashed_bytes < all_bytes;
      slots = is_hashed ? hashed : all;
      shared_bytes = std::min(all_bytes, hashed_bytes);
      if (shared_bytes <= shared_room) break;
    }
    threads = clamp(std::bit_ceil<uint32_t>(p.listed() / kIdsOfThread), kLanes, kMaxThreads);
  }
};

}  // namespace gatherops::editing
