// The copy engine writes a result whose slices each come from some address, or are fill. It is a gather with
// output-driven tiles: a block takes a tile of the result, asks a Source where its slices come from, and
// writes each byte once. A slice is read once for each time that it appears. A Source has
//   Origin locate(Index slice, int part) const
// The kernels are, in the order in which to try them:
//   staged.cuh   compact problems (indexing.cuh) with slices of a few small words
//   direct.cuh   compact problems with slices that are made of vectors, or are wide
//   table.cuh    everything
#pragma once

#include "base/paths.h"
#include "engines/copy/cuda/indexing.cuh"
#include "engines/copy/cuda/movers.cuh"

namespace gatherops {

constexpr int kMinShiftedWords = 96;  // below this, the slices' borders cost more than small words do
constexpr int64_t kMinInterleavedBytes = 8 << 20;  // from here on, a slice may leave L2 before its next use

struct Copy {
  int64_t slices;  // in each part
  int64_t slice_bytes;
  uintptr_t source_bits;  // the OR of the addresses of all arrays that are read
  Fill fill;
  bool rereads = false;  // whether several slices may have one source

  bool should_interleave() const { return rereads && slice_bytes >= kMinInterleavedBytes; }
};

// Where a copy goes: one array, or several of the same size, called parts.
template <int kCapacity = 1>
struct Results {
  int parts;
  std::byte* arrays[kCapacity];

  uintptr_t address_bits() const {
    uintptr_t bits = 0;
    for (int part = 0; part < parts; ++part) bits |= address_of(arrays[part]);
    return bits;
  }
};

inline Results<> into(std::byte* out) { return {1, {out}}; }

struct BlockPlace {
  uint32_t tile, part;
};

// Blocks take the parts in turn, so that parts which read the same bytes do so together.
template <int kCapacity>
__device__ BlockPlace place_block(Divisor<uint32_t> parts) {
  if (kCapacity == 1) return {blockIdx.x, 0};
  return {parts.quotient(blockIdx.x), parts.remainder(blockIdx.x)};
}

inline int choose_mover(const Copy& copy, uintptr_t out_bits) {
  const int word = common_word_bytes(copy.slice_bytes | copy.source_bits | out_bits);
  if (take_path("copy.vectors", word == kVectorBytes)) return word;
  const bool can_shift = out_bits % kVectorBytes == 0 && copy.slice_bytes >= kMinShiftedWords * word;
  if (take_path("copy.shifted", can_shift)) return kShiftedMover;
  note_path("copy.words");
  return std::min(word, 8);
}

}  // namespace gatherops
