// How top-k's kernels read a row, and how they pick the keys that lie before a cut.
#pragma once

#include <type_traits>

#include "common/launch.cuh"
#include "top_k/kernels.h"

namespace gatherops::selection {

// A key as registers hold it.
template <class Key>
using Word = std::conditional_t<sizeof(Key) == 8, uint64_t, uint32_t>;

// The best element has the smallest key. Rows are padded with the worst value of the dtype.
template <class Key>
struct Order {
  KeyCodec<Key> codec;
  Key worst_bits;
  Key worst_key;

  explicit Order(const TopK& p) : codec(p.type, p.largest) {
    const Key infinity = p.type.infinity, minus_infinity = infinity | codec.kSign, nan = infinity + 1;
    worst_bits = !codec.is_float() ? codec.decode(~Key{0}) : p.largest ? minus_infinity : nan;
    worst_key = codec.encode(worst_bits);
  }
};

// The bits of kPiece adjacent elements.
template <class Key>
struct Piece {
  static constexpr int kPerWord = sizeof(Word<Key>) / sizeof(Key);
  static constexpr int kWords = kPiece / kPerWord;

  alignas(16) Word<Key> words[kWords];

  __device__ Key operator[](int i) const { return words[i / kPerWord] >> (i % kPerWord * 8 * sizeof(Key)); }
};

// A bit for each position from `first` on, which is clear for those that lie before the row.
__device__ __forceinline__ uint32_t from_row_start(uint32_t first) {
  return -first < kPiece ? ~0u << -first : ~0u;
}

// Positions are unsigned, and those before the start of a row wrap around, so that `< n` tests both ends.
template <class Key>
struct Row {
  const Key* data;
  uint32_t n;

  __device__ Row(const Level& level, int64_t row)
      : data(static_cast<const Key*>(level.data) + row * level.n), n(level.n) {}

  // Slots count from the 16-byte boundary at or before the row, so that pieces and chunks are aligned.
  __device__ uint32_t position_of_slot(uint32_t slot) const {
    return slot - reinterpret_cast<uintptr_t>(data) % 16 / sizeof(Key);
  }

  // Where a piece begins when the `count` listed chunks are laid end to end. Past them it is all padding.
  __device__ uint32_t position_in_chunks(const int32_t* chunks, uint32_t count, int chunk_shift,
                                         uint32_t piece) const {
    const uint32_t entry = piece >> (chunk_shift - kPieceShift);
    if (entry >= count) return n;
    return position_of_slot((uint32_t(chunks[entry]) << chunk_shift) +
                            (piece * kPiece & ((1 << chunk_shift) - 1)));
  }

  __device__ bool overlaps_piece(uint32_t first) const { return first + (kPiece - 1) < n + (kPiece - 1); }

  __device__ Piece<Key> load(uint32_t first, Key padding) const {
    constexpr int kPerWord = Piece<Key>::kPerWord;
    Piece<Key> piece;
    const Key* from = data + static_cast<int32_t>(first);
    if (first < n && first + kPiece <= n && reinterpret_cast<uintptr_t>(from) % 16 == 0) {
#pragma unroll
      for (int i = 0; i < sizeof(piece) / 16; ++i) {
        reinterpret_cast<uint4*>(piece.words)[i] = __ldg(reinterpret_cast<const uint4*>(from) + i);
      }
    } else {
      // One instruction turns several bits of a mask into predicates.
      const uint32_t inside =
          overlaps_piece(first) ? ((1u << min(n - first, kPiece)) - 1) & from_row_start(first) : 0;
#pragma unroll
      for (int i = 0; i < kPiece; ++i) {
        const Word<Key> bits = inside & 1u << i ? __ldg(from + i) : padding;
        if (i % kPerWord == 0) piece.words[i / kPerWord] = 0;
        piece.words[i / kPerWord] |= bits << (i % kPerWord * 8 * sizeof(Key));
      }
    }
    return piece;
  }
};

template <class Key>
__device__ __forceinline__ void encode(const Piece<Key>& piece, const KeyCodec<Key>& codec, Word<Key>* keys) {
  // Both branches say the same; deciding once spares each key the test.
  if (codec.is_float()) {
#pragma unroll
    for (int i = 0; i < kPiece; ++i) keys[i] = codec.encode(piece[i]);
  } else {
#pragma unroll
    for (int i = 0; i < kPiece; ++i) keys[i] = codec.encode(piece[i]);
  }
}

template <class W, int kCount>
__device__ __forceinline__ W smallest(const W (&keys)[kCount]) {
  W least = keys[0];
#pragma unroll
  for (int i = 1; i < kCount; ++i) least = min(least, keys[i]);
  return least;
}

__device__ __forceinline__ uint32_t warp_min(uint32_t value) { return __reduce_min_sync(kAllLanes, value); }
__device__ __forceinline__ uint64_t warp_min(uint64_t value) {
  const uint32_t high = warp_min(uint32_t(value >> 32));
  return uint64_t{high} << 32 | warp_min(value >> 32 == high ? uint32_t(value) : ~0u);
}

// The minimum over each aligned group of `lanes` lanes, a power of two.
template <class W>
__device__ __forceinline__ W group_min(W value, int lanes) {
  constexpr int kHalf = kWarp / 2;
  if (lanes == kWarp) return warp_min(value);
  if (lanes == kHalf) {
    const bool is_upper = threadIdx.x & kHalf;
    const W lower = warp_min(is_upper ? ~W{0} : value), upper = warp_min(is_upper ? value : ~W{0});
    return is_upper ? upper : lower;
  }
#pragma unroll
  for (int distance = 1; distance < kHalf / 2; distance *= 2) {
    if (distance < lanes) value = min(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// The selected keys are those below `threshold`, and the first `ties` of those equal to it.
template <class W>
struct Cut {
  W threshold;
  uint32_t ties;
};

struct Tally {
  uint32_t below = 0, equal = 0;

  __device__ uint32_t selected(uint32_t ties) const { return below + min(equal, ties); }

  // One word that sums like the pair, while both sums stay under 2^16.
  __device__ uint32_t packed() const { return below | equal << 16; }
  __device__ Tally plus_packed(uint32_t word) const {
    return {below + (word & 0xffff), equal + (word >> 16)};
  }
};

// 2 * bits + the carry of a + b. A comparison recorded this way takes the integer unit one instruction, not
// three.
__device__ __forceinline__ void append_carry(uint32_t& bits, uint32_t a, uint32_t b) {
  asm("{ .reg .u32 sum; add.cc.u32 sum, %1, %2; addc.u32 %0, %0, %0; }" : "+r"(bits) : "r"(a), "r"(b));
}
__device__ __forceinline__ void append_carry(uint32_t& bits, uint64_t a, uint64_t b) {
  asm("{ .reg .u64 sum; add.cc.u64 sum, %1, %2; addc.u32 %0, %0, %0; }" : "+r"(bits) : "l"(a), "l"(b));
}

// Which of a thread's keys, a bit for each, lie below a threshold and which on it.
struct Marks {
  uint32_t below = 0, equal = 0;

  Marks() = default;

  // `first` is the position of keys[0]. Padding can tie with the threshold. After the row it is never
  // reached; before the row it would be, so it is unmarked.
  template <class W, int kCount>
  __device__ Marks(const W (&keys)[kCount], W threshold, uint32_t first) {
    constexpr uint32_t kAll = ~0u >> (32 - kCount);
    uint32_t at_least = 0, above = 0;
#pragma unroll
    for (int i = kCount - 1; i >= 0; --i) {
      append_carry(at_least, keys[i], -threshold);
      append_carry(above, keys[i], ~threshold);
    }
    if (threshold == 0) at_least = kAll;
    below = at_least ^ kAll;
    equal = at_least & ~above & from_row_start(first);
  }

  __device__ Tally tally() const { return {uint32_t(__popc(below)), uint32_t(__popc(equal))}; }

  // Calls emit(place in the result, i) for each selected keys[i], given the tally of all earlier keys.
  template <class Emit>
  __device__ void for_each_selected(Tally earlier, uint32_t ties, Emit emit) const {
    const uint32_t room = ties - min(earlier.equal, ties);
    uint32_t taken = room > 0 ? equal : 0;
    while (__popc(taken) > room) taken ^= 0x80000000u >> __clz(taken);
    uint32_t place = earlier.selected(ties);
    for (taken |= below; taken != 0; taken &= taken - 1) emit(place++, __ffs(taken) - 1);
  }
};

}  // namespace gatherops::selection
