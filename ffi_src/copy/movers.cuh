// The two ways in which a block copies a tile, once it knows where each of the tile's slices comes from.
#pragma once

#include "copy/tiling.h"
#include "copy/words.cuh"

namespace gatherops {

constexpr int kCopyThreads = 256;
constexpr int kVectorsInFlight = 4;  // loads that a thread starts before its first store
constexpr int kWordsInFlight = 8;
constexpr int kSeamsInFlight = 4;

// Byte `at` of a tile is at origins[tile.slice_of(at)] + at, or is fill if that origin is null.
using Origin = const std::byte*;

// For slices and addresses that are all multiples of the word.
template <class Word>
__device__ void move_words(const Tile& tile, const Origin* origins, const Fill& fill, std::byte* out) {
  constexpr int kInFlight = sizeof(Word) == kVectorBytes ? kVectorsInFlight : kWordsInFlight;
  constexpr int kStep = kCopyThreads * sizeof(Word);
  const Word filler = fill_word<Word>(fill, threadIdx.x * sizeof(Word));
#pragma unroll 1
  for (int first = threadIdx.x * sizeof(Word); first < tile.bytes; first += kInFlight * kStep) {
    const int left = tile.bytes - first;
    Word held[kInFlight];
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      const Origin origin = k * kStep < left ? origins[tile.slice_of(first + k * kStep)] : nullptr;
      held[k] = origin ? __ldg(reinterpret_cast<const Word*>(origin + first + k * kStep)) : filler;
    }
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      if (k * kStep < left) *reinterpret_cast<Word*>(out + first + k * kStep) = held[k];
    }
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

// The vectors whose loads could leave their slice: two at each border, which is one byte for each lane.
constexpr int kSeamBytes = ShiftedVector::kBefore + ShiftedVector::kFromStart;
static_assert(kSeamBytes == kWarp);

inline __device__ void move_seams(const Tile& tile, const Origin* origins, const Fill& fill, std::byte* out) {
  constexpr int kWarps = kCopyThreads / kWarp;
  const int lane = threadIdx.x % kWarp;
  const uint8_t filler = fill_word<uint8_t>(fill, lane);
#pragma unroll 1
  for (int first = threadIdx.x / kWarp; first <= tile.slices; first += kSeamsInFlight * kWarps) {
    int at[kSeamsInFlight];
    uint8_t held[kSeamsInFlight];
#pragma unroll
    for (int k = 0; k < kSeamsInFlight; ++k) {
      const int border = (first + k * kWarps) * tile.period.value() - tile.phase;
      at[k] = ((border - ShiftedVector::kFromStart + kVectorBytes - 1) & -kVectorBytes) + lane;
      const Origin origin = at[k] >= 0 && at[k] < tile.bytes ? origins[tile.slice_of(at[k])] : nullptr;
      held[k] = origin ? __ldg(reinterpret_cast<const uint8_t*>(origin + at[k])) : filler;
    }
#pragma unroll
    for (int k = 0; k < kSeamsInFlight; ++k) {
      if (at[k] >= 0 && at[k] < tile.bytes) out[at[k]] = std::byte{held[k]};
    }
  }
}

// For an aligned result, and slices of at least kSeamBytes at any address: aligned stores of shifted loads.
inline __device__ void move_shifted(const Tile& tile, const Origin* origins, const Fill& fill,
                                    std::byte* out) {
  constexpr int kStep = kCopyThreads * kVectorBytes;
  const Vector filler = fill_word<Vector>(fill, 0);
#pragma unroll 1
  for (int first = threadIdx.x * kVectorBytes; first < tile.bytes; first += kVectorsInFlight * kStep) {
    ShiftedVector held[kVectorsInFlight];
    bool inner[kVectorsInFlight];
#pragma unroll
    for (int k = 0; k < kVectorsInFlight; ++k) {
      const int at = first + k * kStep;
      inner[k] =
          at < tile.bytes && tile.place_of(at) - ShiftedVector::kBefore < tile.period.value() - kSeamBytes;
      const Origin origin = inner[k] ? origins[tile.slice_of(at)] : nullptr;
      held[k] = {{{filler.x, filler.y}, {filler.z, filler.w}, {}}, 0};
      if (origin) held[k].load(origin + at);
    }
#pragma unroll
    for (int k = 0; k < kVectorsInFlight; ++k) {
      if (inner[k]) *reinterpret_cast<Vector*>(out + first + k * kStep) = held[k].value();
    }
  }
  move_seams(tile, origins, fill, out);
}

}  // namespace gatherops
