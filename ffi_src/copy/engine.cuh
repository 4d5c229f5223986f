// The copy engine: writes a result whose slices each come from some address, or are fill.
//
// A block takes a tile of the result, asks a Source where the tile's slices come from, and moves the bytes.
// Each byte of the result is written once. A Source has either
//   const std::byte* locate(int64_t slice, int part) const   the slice's address, or null for fill
//   bool is_plain() const                                    whether `locate` is free of branches
// or, if the block must work together to find them,
//   void locate_all(const Tile&, const OriginTable&, void* shared) const
// and, in both cases,
//   std::byte* out(int part) const                           the result, of which there may be several
#pragma once

#include "common/paths.h"
#include "copy/movers.cuh"

namespace gatherops {

constexpr int kCopyBlocksPerMultiprocessor = 5;
constexpr int kCopyTileBytes = kCopyThreads * kVectorsInFlight * kVectorBytes;
constexpr int kMaxTileSlices = 2048;
constexpr int kMinShiftedWords = 64;               // below this, the seams cost more than small words do
constexpr int64_t kMinInterleavedBytes = 1 << 20;  // from here on, a slice may leave L2 before its next use

struct Copy {
  int64_t slices;  // in each part
  int64_t slice_bytes;
  uintptr_t source_bits, out_bits;  // the OR of the buffers' addresses
  Fill fill;
  bool rereads = false;  // whether several slices may have one source
  int parts = 1;
  int64_t shared_bytes = 0;  // for locate_all
};

struct OriginTable {
  Origin* origins;
  int64_t lead, slice_bytes;

  __device__ void set(int i, const std::byte* source) const {
    origins[i] = source ? source + (lead - i * slice_bytes) : nullptr;
  }
};

struct CopyPlan {
  static constexpr int kShifted = 0;

  Tiling tiling;
  Divisor<uint32_t> parts;
  int word_bytes;  // or kShifted
  int max_slices;
  int64_t slice_bytes;
  Fill fill;
};

template <class Source>
__device__ void locate_each(const Source& source, const Tile& tile, int part, const OriginTable& table) {
  // The two loops do the same. In the first, the compiler drops the branches and overlaps the loads of ids.
  if (source.is_plain()) {
#pragma unroll 4
    for (int i = threadIdx.x; i < tile.slices; i += kCopyThreads) {
      table.set(i, source.locate(tile.first_slice + i, part));
    }
  } else {
#pragma unroll 1
    for (int i = threadIdx.x; i < tile.slices; i += kCopyThreads) {
      table.set(i, source.locate(tile.first_slice + i, part));
    }
  }
}

template <class Source>
__global__ void __launch_bounds__(kCopyThreads, kCopyBlocksPerMultiprocessor)
    copy_tiles(const __grid_constant__ CopyPlan plan, const __grid_constant__ Source source) {
  extern __shared__ Origin origins[];
  const int part = plan.parts.remainder(blockIdx.x);
  const Tile tile = plan.tiling[plan.parts.quotient(blockIdx.x)];
  if (tile.bytes <= 0) return;

  const OriginTable table{origins, tile.lead, plan.slice_bytes};
  if constexpr (requires { &Source::locate_all; }) {
    source.locate_all(tile, table, origins + plan.max_slices);
  } else {
    locate_each(source, tile, part, table);
  }
  std::byte* out = source.out(part) + tile.begin;
  __syncthreads();

  if (plan.word_bytes == kVectorBytes) return move_words<Vector>(tile, origins, plan.fill, out);
  if (plan.word_bytes == CopyPlan::kShifted) return move_shifted(tile, origins, plan.fill, out);
  if (plan.word_bytes == 8) return move_words<uint64_t>(tile, origins, plan.fill, out);
  if (plan.word_bytes == 4) return move_words<uint32_t>(tile, origins, plan.fill, out);
  if (plan.word_bytes == 2) return move_words<uint16_t>(tile, origins, plan.fill, out);
  move_words<uint8_t>(tile, origins, plan.fill, out);
}

inline int choose_word_bytes(const Copy& copy) {
  const int word = common_word_bytes(copy.slice_bytes | copy.source_bits | copy.out_bits);
  if (take_path("copy.vectors", word == kVectorBytes)) return word;
  const bool can_shift = copy.out_bits % kVectorBytes == 0 && copy.slice_bytes >= kMinShiftedWords * word;
  if (take_path("copy.shifted", can_shift)) return CopyPlan::kShifted;
  take_path("copy.words");
  return std::min(word, 8);
}

template <class Source>
void copy_slices(const Copy& copy, const Source& source, Stream stream) {
  const int word_bytes = choose_word_bytes(copy);
  const int step = kCopyThreads * (word_bytes == CopyPlan::kShifted ? kVectorBytes : word_bytes);
  const int most = std::min<int64_t>(kCopyTileBytes, kMaxTileSlices * copy.slice_bytes);
  const int tile_bytes = share_of_block(copy.parts * copy.slices * copy.slice_bytes, step, most);
  const bool interleave =
      take_path("copy.interleaved", copy.rereads && copy.slice_bytes >= kMinInterleavedBytes);
  const Tiling tiling(copy.slices, copy.slice_bytes, tile_bytes, interleave);
  const CopyPlan plan{
      tiling, Divisor<uint32_t>(copy.parts), word_bytes, tiling.max_slices(), copy.slice_bytes, copy.fill};
  const int64_t shared_bytes = plan.max_slices * sizeof(Origin) + copy.shared_bytes;
  launch(copy_tiles<Source>, {copy.parts * tiling.tiles(), kCopyThreads, shared_bytes}, stream, plan, source);
}

}  // namespace gatherops
