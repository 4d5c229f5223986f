// How the CUDA kernels share out a row's tokens, and how large a block's table of marks is.
#pragma once

#include <algorithm>
#include <bit>

#include "ops/edit_logits/problem.h"

namespace gatherops::editing {

// Up to so many listed ids, comparing each with all others is quicker than building a table.
constexpr int kMostForPairs = 20;

// The vocabulary is dealt out to 2^bits classes in chunks of neighbouring tokens, like cards. So the classes
// are equally busy, although frequent tokens have low ids.
struct TokenClass {
  static constexpr int kChunkBits = 7, kChunk = 1 << kChunkBits;

  uint32_t number, bits;

  // The most tokens that a class has, of a vocabulary of n.
  GATHEROPS_HD uint32_t size(uint32_t n) const { return (((n - 1) >> kChunkBits >> bits) + 1) * kChunk; }
  GATHEROPS_HD bool has(uint32_t token) const {
    return (token & ((1u << bits) - 1) * kChunk) == number * kChunk;
  }

  // A token's place among those of its class, and the inverse.
  GATHEROPS_HD uint32_t place_of(uint32_t token) const {
    return (token >> bits & ~(kChunk - 1u)) | token % kChunk;
  }
  GATHEROPS_HD uint32_t token_at(uint32_t place) const {
    return (place & ~(kChunk - 1u)) << bits | number * kChunk | place % kChunk;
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

// A slot has the token's marks, and with a bias its biased logit.
inline int64_t slot_bytes(const EditLogits& p) {
  return sizeof(uint32_t) + (p.bias_length > 0) * sizeof(float);
}

// For table.cu, where a block takes one class of one row. Its table has a slot for each token of the class if
// that is not much more than the row lists. Otherwise it is a hash table, which also holds the tokens, and
// which an even share of the ids fills at most half.
struct TablePlan {
  static constexpr int kMaxThreads = 1024;

  uint32_t class_bits = 0, slots = 0;
  bool is_hashed = false;
  bool prefetches;  // the logits, while their table is being built
  int threads;
  int64_t shared_bytes = 0;

  TablePlan(const EditLogits& p, int processors, int shared_room) {
    // Every block reads all ids, so more classes than this only help where the table would not fit.
    constexpr int kMostBitsToFillGpu = 4, kLeastIdsOfBlock = 512;
    constexpr int kIdsOfThread = 2, kLanes = 32, kWorthHashing = 3;
    constexpr int kMostToPrefetch = 8 * kMaxThreads;
    constexpr int kCachedLogits = 4096;  // of a block, for which the L2 cache has lines

    while (class_bits < kMostBitsToFillGpu && p.rows << (class_bits + 1) <= processors &&
           p.listed() >> (class_bits + 1) >= kLeastIdsOfBlock) {
      ++class_bits;
    }
    for (;; ++class_bits) {
      const int64_t all = TokenClass{0, class_bits}.size(p.n);
      const int64_t hashed = std::bit_ceil<uint64_t>(std::max(2 * p.listed() >> class_bits, kLanes));
      is_hashed = all > hashed && (all > kWorthHashing * hashed || all * slot_bytes(p) > shared_room);
      slots = is_hashed ? hashed : all;
      shared_bytes = slots * (slot_bytes(p) + is_hashed * sizeof(uint32_t));
      if (shared_bytes <= shared_room) break;
    }
    threads = clamp(std::bit_ceil<uint32_t>(p.listed() / kIdsOfThread), kLanes, kMaxThreads);
    prefetches = is_hashed && p.listed() <= kMostToPrefetch && p.listed() >> class_bits <= kCachedLogits;
  }
};

// For fused.cu, where a block takes one class of one row too, and each token has a slot. Its tokens count
// from the aligned vector in which the row begins, so there may be up to kMostSkew more of them.
struct FusedPlan {
  static constexpr int kMaxThreads = 512, kMostSkew = 7;
  static constexpr int kLeastThreads = TokenClass::kChunk / 2;  // whose vectors are whole chunks
  static constexpr int kResident = 3;  // blocks, so that some move logits while others build their tables

  uint32_t class_bits = 0, slots;
  bool suits;
  int threads;
  int64_t shared_bytes;

  FusedPlan(const EditLogits& p, int processors, int shared_room) {
    constexpr int kMostIdsOfToken = 4;                       // that all the blocks of a row read together
    constexpr int kMostTokensOfId = 40, kFewLogits = 32768;  // the latter for each multiprocessor
    constexpr int kLeastSlots = 2048, kSlotsOfThread = 16, kIdsOfThread = 4, kReservedBytes = 1024;

    const auto size = [&] { return TokenClass{0, class_bits}.size(p.n + kMostSkew); };
    const auto ids_read = [&] { return int64_t{p.listed()} << class_bits; };
    while (size() * slot_bytes(p) > shared_room) ++class_bits;
    // A slot for each token pays if the rows list many of them, or if a second launch would be most of the
    // time.
    const bool is_dense = int64_t{p.listed()} * kMostTokensOfId >= p.n;
    const bool is_small = p.rows * p.n <= int64_t{kFewLogits} * processors;
    suits = (is_dense || is_small) && ids_read() <= int64_t{kMostIdsOfToken} * p.n;

    const auto is_too_large = [&] {
      return size() * slot_bytes(p) > shared_room / kResident - kReservedBytes;
    };
    while (size() > kLeastSlots &&
           ((is_too_large() && 2 * ids_read() <= p.n) || p.rows << (class_bits + 1) <= processors)) {
      ++class_bits;
    }
    slots = size();
    shared_bytes = slots * slot_bytes(p);
    const uint32_t wanted = std::max<uint32_t>(slots / kSlotsOfThread, p.listed() / kIdsOfThread);
    threads = clamp(std::bit_ceil(wanted), kLeastThreads, kMaxThreads);
  }
};

}  // namespace gatherops::editing
