// The movers, which copy a tile once its slices are located: byte `at` of the tile lies `at` bytes after
// origin_of(tile.slice_of(at)). Aligned data moves as words. Wide misaligned slices are realigned by funnel
// shifts, so that both loads and stores stay wide, and the bytes near their borders move one by one.
#pragma once

#include "engines/copy/cuda/tiling.h"
#include "engines/copy/cuda/words.cuh"

namespace gatherops {

constexpr int kCopyThreads = 256;
constexpr int kBordersInFlight = 2;

// A mover is named by the bytes of the words that it copies, or is the one that shifts.
constexpr int kShiftedMover = 0;

// What a block moves with one store in each thread.
constexpr int step_bytes(int mover) { return kCopyThreads * (mover == kShiftedMover ? kVectorBytes : mover); }

struct Origin {
  const std::byte* address;  // meaningless for fill
  bool is_fill;
};

struct MoveOptions {
  Fill fill;
  bool evict_sources = false;  // whether aligned vectors, once read, are the first to leave L2
};

template <class Word>
__device__ Word load_word(const std::byte* address, const MoveOptions& options) {
#ifndef GATHEROPS_BEFORE_AMPERE
  if constexpr (sizeof(Word) == kVectorBytes) {
    if (options.evict_sources) {
      Vector v;
      asm volatile(
          "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
          "  ld.global.nc.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], policy; }"
          : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
          : "l"(address));
      return v;
    }
  }
#endif
  return __ldg(reinterpret_cast<const Word*>(address));
}

// A byte beyond the tile counts as its last byte, because a branch would serialise the loads of `origin_of`.
template <class OriginOf>
__device__ Origin origin_near(const Borders& tile, OriginOf origin_of, int at) {
  return origin_of(tile.slice_of(min(at, tile.bytes - 1)));
}

// For slices and addresses that are all multiples of the word.
template <class Word, int kInFlight, class OriginOf>
__device__ void move_words(const Borders& tile, int start, OriginOf origin_of, const MoveOptions& options,
                           std::byte* out) {
  constexpr int kStep = step_bytes(sizeof(Word));
  const int first = start + threadIdx.x * sizeof(Word), left = tile.bytes - first;
  Origin origins[kInFlight];
  Word held[kInFlight];
#pragma unroll
  for (int k = 0; k < kInFlight; ++k) origins[k] = origin_near(tile, origin_of, first + k * kStep);
#pragma unroll
  for (int k = 0; k < kInFlight; ++k) {
    held[k] = fill_word<Word>(options.fill, threadIdx.x * sizeof(Word));
    if ((k * kStep < left) & !origins[k].is_fill) {
      held[k] = load_word<Word>(origins[k].address + first + k * kStep, options);
    }
  }
#pragma unroll
  for (int k = 0; k < kInFlight; ++k) {
    if (k * kStep < left) *reinterpret_cast<Word*>(out + first + k * kStep) = held[k];
  }
}

// A vector at any address, as the three aligned 8-byte words around it.
struct ShiftedVector {
  static constexpr int kBefore = 8, kFromStart = 24;  // the loads stay within this reach of the address

  uint2 words[3];
  uint32_t shift;

  __device__ void load(const std::byte* address) {
    shift = address_of(address) % 8;
#pragma unroll
    for (int i = 0; i < 3; ++i) words[i] = __ldg(reinterpret_cast<const uint2*>(address - shift) + i);
  }

  __device__ Vector value() const {
    const auto& [a, b, c] = words;
    const bool odd = shift >= 4;
    const uint32_t w[] = {odd ? a.y : a.x, odd ? b.x : a.y, odd ? b.y : b.x, odd ? c.x : b.y,
                          odd ? c.y : c.x};
    const auto join = [&](int i) { return __funnelshift_r(w[i], w[i + 1], 8 * shift); };
    return make_uint4(join(0), join(1), join(2), join(3));
  }
};

// At a border between slices, the loads of two vectors could leave their slice. A lane takes one byte.
constexpr int kBorderBytes = ShiftedVector::kBefore + ShiftedVector::kFromStart;
static_assert(kBorderBytes == kWarp);

// For an aligned result, and slices of at least kBorderBytes at any address. It leaves the borders out.
template <int kInFlight, class OriginOf>
__device__ void move_shifted(const Borders& tile, int start, OriginOf origin_of, const Fill& fill,
                             std::byte* out) {
  constexpr int kStep = step_bytes(kShiftedMover);
  const int first = start + threadIdx.x * kVectorBytes;
  const Vector filler = fill_word<Vector>(fill, 0);
  Origin origins[kInFlight];
  ShiftedVector held[kInFlight];
  bool inner[kInFlight];
#pragma unroll
  for (int k = 0; k < kInFlight; ++k) origins[k] = origin_near(tile, origin_of, first + k * kStep);
#pragma unroll
  for (int k = 0; k < kInFlight; ++k) {
    const int at = first + k * kStep;
    inner[k] =
        at < tile.bytes && tile.place_of(at) - ShiftedVector::kBefore < tile.period.value() - kBorderBytes;
    held[k] = {{{filler.x, filler.y}, {filler.z, filler.w}, {}}, 0};
    if (inner[k] & !origins[k].is_fill) held[k].load(origins[k].address + at);
  }
#pragma unroll
  for (int k = 0; k < kInFlight; ++k) {
    if (inner[k]) *reinterpret_cast<Vector*>(out + first + k * kStep) = held[k].value();
  }
}

template <class OriginOf>
__device__ void move_borders(const Borders& tile, OriginOf origin_of, const Fill& fill, std::byte* out) {
  constexpr int kWarps = kCopyThreads / kWarp;
  const int lane = threadIdx.x % kWarp;
  // Border i begins slice i. The bytes around the one after the last slice may still reach into the tile.
  const uint32_t end = tile.slice_of(tile.bytes - 1) + 2;
#pragma unroll 1
  for (uint32_t first = tile.slice_of(0) + threadIdx.x / kWarp; first < end;
       first += kBordersInFlight * kWarps) {
    int at[kBordersInFlight];
    bool inside[kBordersInFlight];
    uint8_t held[kBordersInFlight];
#pragma unroll
    for (int k = 0; k < kBordersInFlight; ++k) {
      const uint32_t border = (first + k * kWarps) * tile.period.value() - tile.phase;
      const uint32_t byte =
          ((border - ShiftedVector::kFromStart + kVectorBytes - 1) & ~(kVectorBytes - 1u)) + lane;
      inside[k] = first + k * kWarps < end && byte < tile.bytes;
      at[k] = inside[k] ? byte : 0;
      const Origin origin = origin_of(tile.slice_of(at[k]));
      held[k] = fill_word<uint8_t>(fill, lane);
      if (inside[k] & !origin.is_fill)
        held[k] = __ldg(reinterpret_cast<const uint8_t*>(origin.address + at[k]));
    }
#pragma unroll
    for (int k = 0; k < kBordersInFlight; ++k) {
      if (inside[k]) out[at[k]] = std::byte{held[k]};
    }
  }
}

// Moves kInFlight steps from byte `start` on. A thread starts all its loads before its first store.
template <int kMover, int kInFlight, class OriginOf>
__device__ void move_round(const Borders& tile, int start, OriginOf origin_of, const MoveOptions& options,
                           std::byte* out) {
  if constexpr (kMover == kShiftedMover) {
    move_shifted<kInFlight>(tile, start, origin_of, options.fill, out);
  } else {
    move_words<WordOf<kMover>, kInFlight>(tile, start, origin_of, options, out);
  }
}

}  // namespace gatherops
