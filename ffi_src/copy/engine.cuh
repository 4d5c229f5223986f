// The copy engine: writes a result whose slices each come from some address, or are fill.
//
// A block takes a tile of the result, asks a Source where the tile's slices come from, and moves the bytes.
// Each byte of the result is written once. A Source has
//   const std::byte* locate(Index slice, int part) const   the slice's address, or null for fill
// or, if the block must work together to find the addresses,
//   void locate_all(const Tile&, const OriginTable&, void* shared) const
#pragma once

#include "common/paths.h"
#include "copy/indexing.cuh"
#include "copy/movers.cuh"

namespace gatherops {

constexpr int kMinShiftedWords = 96;  // below this, the seams cost more than small words do
// Beyond these, locating a slice again for each word or seam costs more than a table does.
constexpr int kMaxDirectWords = 4;
constexpr int kMinDirectShiftedBytes = 256;
constexpr int kBlocksPerMultiprocessor =
    5;  // at least; this leaves the registers to keep all loads in flight
constexpr int kDirectVectorsInFlight = 2, kVectorsInFlight = 4, kWordsInFlight = 8;
// Many slices in a tile take longer to locate, which a larger tile hides.
constexpr int kTableTileBytes = 16 << 10, kNarrowTableTileBytes = 32 << 10, kMaxNarrowBytes = 512;
constexpr int kMaxTableSlices = 2048;
constexpr int64_t kMinInterleavedBytes = 8 << 20;  // from here on, a slice may leave L2 before its next use

struct Copy {
  int64_t slices;  // in each part
  int64_t slice_bytes;
  uintptr_t source_bits;  // the OR of the addresses of all arrays that are read
  Fill fill;
  bool rereads = false;      // whether several slices may have one source
  int64_t shared_bytes = 0;  // for locate_all

  bool interleaves() const { return rereads && slice_bytes >= kMinInterleavedBytes; }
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

// Blocks take the parts in turn, so that parts which read the same bytes do so together.
struct BlockPlace {
  uint32_t tile, part;
};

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
  take_path("copy.words");
  return std::min(word, 8);
}

// Directly: each thread locates what it moves, so nothing but its id comes before a load.

struct DirectPlan {
  Divisor<uint32_t> slice_bytes, parts;
  uint32_t tile_bytes, total_bytes;
  Fill fill;
};

constexpr int direct_in_flight(int mover) {
  return mover == kVectorBytes    ? kDirectVectorsInFlight
         : mover == kShiftedMover ? kVectorsInFlight
                                  : kWordsInFlight;
}

template <int kMover, class Source, int kCapacity>
__global__ void __launch_bounds__(kCopyThreads, kMover == kVectorBytes ? 8 : kBlocksPerMultiprocessor)
    copy_direct(DirectPlan plan, const __grid_constant__ Source source,
                const __grid_constant__ Results<kCapacity> results) {
  const BlockPlace place = place_block<kCapacity>(plan.parts);
  const uint32_t begin = place.tile * plan.tile_bytes;
  const Borders borders{static_cast<int>(min(plan.tile_bytes, plan.total_bytes - begin)), plan.slice_bytes,
                        begin};
  const auto origin_of = [&](uint32_t slice) -> Origin {
    const std::byte* address = source.locate(slice, place.part);
    return address ? address + static_cast<int32_t>(begin - slice * plan.slice_bytes.value()) : nullptr;
  };
  move_tile<kMover, direct_in_flight(kMover)>(borders, origin_of, plan.fill,
                                              results.arrays[place.part] + begin);
}

// For a Source with a CompactIndex. Returns false, having done nothing, if the copy needs the table. Slices
// of a few small words are taken only with kSmallWords, which costs four more kernels.
template <bool kSmallWords = false, class Source, int kCapacity>
bool copy_directly(const Copy& copy, const Source& source, const Results<kCapacity>& results, Stream stream) {
  const int64_t total_bytes = copy.slices * copy.slice_bytes;
  const int mover = choose_mover(copy, results.address_bits());
  const bool suits = mover == kVectorBytes ||
                     (mover == kShiftedMover ? copy.slice_bytes >= kMinDirectShiftedBytes
                                             : kSmallWords && copy.slice_bytes <= kMaxDirectWords * mover);
  if (!take_path("copy.direct", suits && are_compact({total_bytes}) && !copy.interleaves())) return false;

  const int tile_bytes = share_of_block(results.parts * total_bytes, step_bytes(mover),
                                        direct_in_flight(mover) * step_bytes(mover));
  const DirectPlan plan{Divisor<uint32_t>(copy.slice_bytes), Divisor<uint32_t>(results.parts),
                        static_cast<uint32_t>(tile_bytes), static_cast<uint32_t>(total_bytes), copy.fill};
  auto kernel = mover == kVectorBytes ? copy_direct<kVectorBytes, Source, kCapacity>
                                      : copy_direct<kShiftedMover, Source, kCapacity>;
  if constexpr (kSmallWords) {
    if (mover != kVectorBytes && mover != kShiftedMover) {
      kernel = with_word(mover, [](auto word) { return &copy_direct<sizeof(word), Source, kCapacity>; });
    }
  }
  launch(kernel, {results.parts * ceil_div(total_bytes, tile_bytes), kCopyThreads}, stream, plan, source,
         results);
  return true;
}

// Through a table: the block locates each of its slices once, into shared memory. This takes any copy.

struct OriginTable {
  Origin* origins;
  int64_t lead, slice_bytes;

  __device__ void set(int i, const std::byte* source) const {
    origins[i] = source ? source + (lead - i * slice_bytes) : nullptr;
  }
};

struct TablePlan {
  Tiling tiling;
  Divisor<uint32_t> parts;
  int mover;
  int max_slices;
  int64_t slice_bytes;
  Fill fill;
};

template <class Source, int kCapacity>
__global__ void __launch_bounds__(kCopyThreads, kBlocksPerMultiprocessor)
    copy_tabled(const __grid_constant__ TablePlan plan, const __grid_constant__ Source source,
                const __grid_constant__ Results<kCapacity> results) {
  extern __shared__ Origin origins[];
  const BlockPlace place = place_block<kCapacity>(plan.parts);
  const Tile tile = plan.tiling[place.tile];
  if (tile.bytes <= 0) return;

  const OriginTable table{origins, tile.lead, plan.slice_bytes};
  if constexpr (requires { &Source::locate_all; }) {
    source.locate_all(tile, table, origins + plan.max_slices);
  } else {
#pragma unroll 1
    for (int i = threadIdx.x; i < tile.slices; i += kCopyThreads)
      table.set(i, source.locate(tile.first_slice + i, place.part));
  }
  std::byte* out = results.arrays[place.part] + tile.begin;
  __syncthreads();

  const auto origin_of = [](uint32_t slice) { return origins[slice]; };
  if (plan.mover == kVectorBytes)
    return move_tile<kVectorBytes, kVectorsInFlight>(tile, origin_of, plan.fill, out);
  if (plan.mover == kShiftedMover)
    return move_tile<kShiftedMover, kVectorsInFlight>(tile, origin_of, plan.fill, out);
  if (plan.mover == 8) return move_tile<8, kWordsInFlight>(tile, origin_of, plan.fill, out);
  if (plan.mover == 4) return move_tile<4, kWordsInFlight>(tile, origin_of, plan.fill, out);
  if (plan.mover == 2) return move_tile<2, kWordsInFlight>(tile, origin_of, plan.fill, out);
  move_tile<1, kWordsInFlight>(tile, origin_of, plan.fill, out);
}

template <class Source, int kCapacity>
void copy_through_table(const Copy& copy, const Source& source, const Results<kCapacity>& results,
                        Stream stream) {
  take_path("copy.table");
  const int mover = choose_mover(copy, results.address_bits());
  const int most = copy.slice_bytes > kMaxNarrowBytes
                       ? kTableTileBytes
                       : std::min<int>(kNarrowTableTileBytes, kMaxTableSlices * copy.slice_bytes);
  const int tile_bytes =
      share_of_block(results.parts * copy.slices * copy.slice_bytes, step_bytes(mover), most);
  const Tiling tiling(copy.slices, copy.slice_bytes, tile_bytes,
                      take_path("copy.interleaved", copy.interleaves()));
  const TablePlan plan{
      tiling, Divisor<uint32_t>(results.parts), mover, tiling.max_slices(), copy.slice_bytes, copy.fill};
  const int64_t shared_bytes = plan.max_slices * sizeof(Origin) + copy.shared_bytes;
  launch(copy_tabled<Source, kCapacity>, {results.parts * tiling.tiles(), kCopyThreads, shared_bytes}, stream,
         plan, source, results);
}

}  // namespace gatherops
