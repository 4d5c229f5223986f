// The thresholds and launch plans of the CUDA sorts, as measured on an H100. No GPU is asked: `processors` is
// the number of its multiprocessors. The sample sort has a plan.h of its own.
#pragma once

#include <bit>
#include <optional>

#include "ops/sort/problem.h"

namespace gatherops::sorting {

// Whether to expect keys that differ in few of their bytes, so that radix passes beat the sample sort. An
// int32 that carries an index is mostly an id or a label. One without gets radix passes only where the sample
// sort would have to split its row, and so gains little even over four passes.
inline bool has_few_digits(const Sort& p, bool would_split) {
  return p.has_few_digits.value_or(p.type.is_int32() && (p.indices || would_split));
}

inline bool has_scratch(const Sort& p) { return p.n > kMaxRowWithoutScratch; }

// Whether a block for each row beats sharing rows, provided that a row fits one.
inline bool prefers_blocks(const Sort& p, int processors) {
  constexpr int kMaxUnsplitRow = 4096;  // a row this short gains nothing from a second block
  if (p.n <= kMaxUnsplitRow) return true;
  if (!has_scratch(p)) return p.inner > 1 || 2 * p.rows() > processors;
  // A long row takes a whole multiprocessor: it has no neighbours to share cache lines with, and rows run in
  // waves, which must be mostly full.
  return p.inner == 1 && 3 * p.rows() >= 2 * round_up(p.rows(), processors);
}

// How many adjacent rows a block needs to use whole sectors of global memory.
inline int sector_columns(const Sort& p) {
  constexpr int kSectorBytes = 32;
  return std::min<int64_t>(p.inner, kSectorBytes / std::min<int>(p.type.bytes, sizeof(int32_t)));
}

// The most rows that a block should have: `min_rows`, or more for the sake of sectors, unless that leaves
// most multiprocessors without a block.
inline int rows_per_tile(const Sort& p, int processors, int min_rows, int max_rows) {
  int rows = std::min(std::max(min_rows, sector_columns(p)), max_rows);
  while (rows > min_rows && p.rows() < rows * (processors / 2)) rows /= 2;
  return rows;
}

// The longest rows for the enumeration sort and the network. One radix pass sorts bytes, so it overtakes the
// network sooner.
constexpr int kMaxEnumeratedRow = 3, kMaxNetworkRow = 1024, kMaxNetworkRowOfBytes = 256;
// The items of a thread in the network. Only few rows need teams that are wider than a warp.
constexpr int kMinNetworkItems = 4, kMaxNetworkItems = 32, kMaxItemsAcrossWarps = 8;

// More items a thread mean fewer steps between threads, but fewer threads to share the work.
inline int network_items(const Sort& p, int processors) {
  constexpr int kBusyThreads = 128;  // a multiprocessor with fewer gains from fewer items a thread
  const int capacity = std::max<int>(std::bit_ceil<uint32_t>(p.n), kMinNetworkItems);
  const int64_t share = p.rows() * capacity / (processors * kBusyThreads);
  const int items =
      std::min<int>(std::bit_floor<uint32_t>(clamp(share, kMinNetworkItems, kMaxNetworkItems)), capacity);
  if (capacity / items > 32) return std::min(items, kMaxItemsAcrossWarps);
  // The team is a power of two, but its threads need not hold one: that saves most of the padding.
  return round_up(ceil_div(p.n, capacity / items), kMinNetworkItems);
}

constexpr int kMaxBlockWarps = 32, kMaxBlockRow = 32768;

// In the radix sort of one block, a team gets fewer warps and more items if that lets a multiprocessor, or a
// strip, hold more rows.
inline int block_radix_items(const Sort& p, int processors) {
  constexpr int kUsualItems = 16;  // the kernels hold from half to twice as many
  constexpr int kUsualMaxWarps =
      8;  // with more, too few blocks share a multiprocessor to hide their barriers
  int warps = std::bit_ceil<uint32_t>(ceil_div(p.n, kUsualItems * 32));
  if (p.rows() <= processors) {
    // A row has a multiprocessor to itself, which a small team would leave half idle.
    warps = warps < kUsualMaxWarps ? 2 * warps : std::min(warps, kMaxBlockWarps);
  } else if (warps > kUsualMaxWarps || warps * sector_columns(p) > kMaxBlockWarps) {
    warps /= 2;
  }
  return ceil_div(p.n, warps * 32);
}

// The fewest items with which `warps` warps hold a tile of `keys` keys.
inline int items_for(int64_t keys, int warps) {
  return round_up(ceil_div(keys, warps * 32), TileShape::kItemStep);
}

// One cluster for each row, whose tiles cover it.
struct ClusterShape {
  static constexpr int kMaxBlocks = 16;

  // A 2-byte key and its index are packed into one register, so a thread holds twice as many.
  GATHEROPS_HD static constexpr int max_items(int key_bytes) {
    return TileShape::max_items(key_bytes) * (key_bytes == 2 ? 2 : 1);
  }

  int blocks;
  TileShape tile;

  ClusterShape(const Sort& p, int blocks, int wanted_warps) : blocks(blocks) {
    const int64_t keys = ceil_div(p.n, blocks);
    const int items = std::min(items_for(keys, wanted_warps), max_items(p.type.bytes));
    tile = {std::max<int>(ceil_div(keys, items * 32), TileShape::kMinWarps), items};
  }

  int slots() const { return blocks * tile.size(); }
};

// Returns nothing where clusters would lose to Onesweep. The launcher still has to ask whether the GPU can
// hold the shape.
inline std::optional<ClusterShape> plan_clusters(const Sort& p, int processors) {
  constexpr int kMinTile = 1024;        // the time of a smaller tile is all barriers
  constexpr int kMaxLonelyTile = 8192;  // larger tiles lose if they leave most of the GPU idle
  constexpr int kUsualTile = 10240;     // packed words allow larger tiles, which pay only with many rows
  constexpr int kBlocksInWaves = 6;     // for each multiprocessor
  constexpr int kMaxBlocks = ClusterShape::kMaxBlocks;
  const int largest_tile = TileShape::kMaxThreads * ClusterShape::max_items(p.type.bytes);
  const int usual_tile = std::min(largest_tile, kUsualTile);
  if (p.inner > 1 && !has_scratch(p)) return std::nullopt;
  if (p.n > kMaxBlocks * (p.rows() * kMaxBlocks > 2 * processors ? largest_tile : usual_tile))
    return std::nullopt;
  int blocks = clamp(std::bit_ceil<uint64_t>(ceil_div(p.n, usual_tile)), 2, kMaxBlocks);
  // Clusters do not pack perfectly, so they cannot count on every multiprocessor.
  const auto has_processor_each = [&](int size) { return p.rows() * size <= processors * 7 / 8; };
  while (blocks < kMaxBlocks && has_processor_each(2 * blocks) && p.n >= 2 * blocks * kMinTile) blocks *= 2;
  if (ceil_div(p.n, blocks) > kMaxLonelyTile && 4 * p.rows() * blocks <= processors) return std::nullopt;

  // More warps finish a lone tile sooner; fewer have less to count and scan.
  const int warps = has_processor_each(blocks) ? TileShape::kMaxWarps : TileShape::kMinWarps;
  const ClusterShape shape(p, blocks, warps);
  // Where rows run in waves, padding costs as much as keys, and half as many tiles may have less of it.
  if (blocks > 2 && p.n <= blocks / 2 * largest_tile && p.rows() * blocks >= kBlocksInWaves * processors) {
    const ClusterShape halved(p, blocks / 2, warps);
    if (halved.slots() < shape.slots() - shape.slots() / 20) return halved;
  }
  return shape;
}

// The bytes of a key that a pass of Onesweep moves.
inline int carried_bytes(const Sort& p) { return p.type.bytes == 8 && !p.values ? 4 : p.type.bytes; }

// Onesweep rotates its keys through three arrays if they take more than this fraction of the L2 cache.
constexpr int kRotationCacheDivisor = 4;

inline Plan plan_with(const Sort& p, TileShape tile) {
  return {p.rows(), p.n, p.type.bytes, p.indices != nullptr, p.inner > 1, tile};
}

// Large tiles write long runs, so tiles are only as small as filling the GPU and dividing a row evenly ask
// for, and as scratch and the kernel's `room` in shared memory allow.
inline Plan plan_onesweep(const Sort& p, int processors, int room) {
  TileShape smallest = smallest_tile(p.n, p.type.bytes);
  if (plan_with(p, smallest).bytes() > p.scratch.bytes_left()) smallest = portable_tile(p.type.bytes);
  const int64_t share = std::min(p.n, ceil_div(p.rows() * p.n, processors));
  const int max_items = TileShape::max_items(carried_bytes(p));
  TileShape shape{smallest.warps, std::clamp(items_for(share, smallest.warps), smallest.items, max_items)};
  const auto fits = [&] { return shape.shared_bytes(carried_bytes(p), p.indices) <= room; };
  while (shape.items > smallest.items) {
    const TileShape smaller{shape.warps, shape.items - TileShape::kItemStep};
    if (fits() && ceil_div(p.n, smaller.size()) > ceil_div(p.n, shape.size())) break;
    shape = smaller;
  }
  return plan_with(p, fits() ? shape : compact_tile(p.type.bytes, p.indices));
}

}  // namespace gatherops::sorting
