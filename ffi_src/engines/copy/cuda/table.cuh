// The copy through a table of addresses, for any problem. A block locates each of its slices once, into
// shared memory, and then moves its tile through registers.
//
// If the block must work together to find the slices, a Source has these in place of `locate`:
//   void locate_all(const Tile&, const OriginTable&, void* shared) const
//   int64_t shared_bytes
#pragma once

#include "engines/copy/cuda/direct.cuh"
#include "engines/copy/cuda/staged.cuh"

namespace gatherops {

constexpr int kTableBlocks = 5;  // on a multiprocessor; more would lack the registers for the loads in flight
constexpr int kTableVectorsInFlight = 4;
constexpr int kTableWordsInFlight = 8;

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

// For each slice: where the tile's first byte would be if the slice reached back to it, or null for fill.
struct OriginTable {
  const std::byte** addresses;
  int64_t skipped, slice_bytes;

  __device__ void set(int i, Origin origin) const {
    addresses[i] = origin.is_fill ? nullptr : origin.address + (skipped - i * slice_bytes);
  }

  __device__ Origin operator()(uint32_t i) const { return {addresses[i], addresses[i] == nullptr}; }
};

template <class Source>
concept LocatesTogether = requires { &Source::locate_all; };

struct TablePlan {
  Tiling tiling;
  Divisor<uint32_t> parts;
  int mover;
  int max_slices;
  int64_t slice_bytes;
  Fill fill;
};

template <int kMover>
__device__ void move_tile(const Tile& tile, const OriginTable& table, const Fill& fill, std::byte* out) {
  constexpr int kInFlight =
      kMover == kVectorBytes || kMover == kShiftedMover ? kTableVectorsInFlight : kTableWordsInFlight;
  constexpr int kRoundBytes = kInFlight * step_bytes(kMover);
#pragma unroll 1
  for (int start = 0; start < tile.bytes; start += kRoundBytes)
    move_round<kMover, kInFlight>(tile, start, table, {fill}, out);
  if constexpr (kMover == kShiftedMover) move_borders(tile, table, fill, out);
}

template <class Source, int kCapacity>
__global__ void __launch_bounds__(kCopyThreads, resident_blocks(kCopyThreads, kTableBlocks))
    copy_tabled(const __grid_constant__ TablePlan plan, const __grid_constant__ Source source,
                const __grid_constant__ Results<kCapacity> results) {
  extern __shared__ const std::byte* table_memory[];
  // Blocks take the parts in turn, so that parts which read the same bytes do so together.
  const uint32_t part = kCapacity == 1 ? 0 : plan.parts.remainder(blockIdx.x);
  const Tile tile = plan.tiling[kCapacity == 1 ? blockIdx.x : plan.parts.quotient(blockIdx.x)];
  if (tile.bytes <= 0) return;

  const OriginTable table{table_memory, tile.skipped, plan.slice_bytes};
  if constexpr (LocatesTogether<Source>) {
    source.locate_all(tile, table, table_memory + plan.max_slices);
  } else {
#pragma unroll 1
    for (int i = threadIdx.x; i < tile.slices; i += kCopyThreads) {
      table.set(i, source.locate(tile.first_slice + i, part));
    }
  }
  std::byte* out = results.arrays[part] + tile.begin;
  __syncthreads();

  if (plan.mover == kVectorBytes) return move_tile<kVectorBytes>(tile, table, plan.fill, out);
  if (plan.mover == kShiftedMover) return move_tile<kShiftedMover>(tile, table, plan.fill, out);
  if (plan.mover == 8) return move_tile<8>(tile, table, plan.fill, out);
  if (plan.mover == 4) return move_tile<4>(tile, table, plan.fill, out);
  if (plan.mover == 2) return move_tile<2>(tile, table, plan.fill, out);
  move_tile<1>(tile, table, plan.fill, out);
}

template <class Source, int kCapacity>
void copy_through_table(const Copy& copy, const Source& source, const Results<kCapacity>& results,
                        Stream stream) {
  note_path("copy.table");
  const int mover = choose_mover(copy, results.address_bits());
  const int64_t written = results.parts * copy.slices * copy.slice_bytes;
  const bool interleave = take_path("copy.interleaved", copy.should_interleave());
  const int tile_bytes =
      tile_size_for(written, step_bytes(mover), table_tile_bytes(copy.slice_bytes), kTableBlocks);
  const Tiling tiling(copy.slices, copy.slice_bytes, tile_bytes, interleave);
  const TablePlan plan{
      tiling, Divisor<uint32_t>(results.parts), mover, tiling.max_slices(), copy.slice_bytes, copy.fill};
  Grid grid{results.parts * tiling.tiles(), kCopyThreads, plan.max_slices * int64_t{sizeof(void*)}};
  if constexpr (LocatesTogether<Source>) grid.shared_bytes += source.shared_bytes;
  launch(copy_tabled<Source, kCapacity>, grid, stream, plan, source, results);
}

// For a Source with a CompactIndex. Returns false, having done nothing, if the copy needs a table.
template <class Source>
bool try_compact_copy(const Copy& copy, const Source& source, std::byte* out, Stream stream) {
  return try_staged_copy(copy, source, out, stream) || try_direct_copy(copy, source, out, stream);
}

}  // namespace gatherops
