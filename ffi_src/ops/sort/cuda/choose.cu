// Chooses the sort by what holds a row and keeps the GPU busy: one block, one cluster, or the whole device.
#include <algorithm>
#include <bit>
#include <optional>

#include "base/cuda/launch.cuh"
#include "base/paths.h"
#include "ops/sort/cuda/kernels.h"

namespace gatherops {
namespace {

using namespace sorting;

// One radix pass sorts bytes, so it overtakes the network sooner.
constexpr int kMaxNetworkRowOfBytes = 256;
// A row this short gains nothing from a second block.
constexpr int kMaxUnsplitRow = 4096;
// A cluster is not enlarged to tiles smaller than this, whose time is all barriers.
constexpr int kMinClusterTile = 1024;
// Clusters with larger tiles lose to Onesweep if they leave most of the GPU idle.
constexpr int kMaxLonelyClusterTile = 8192;
// Packed words allow larger tiles than this, which pay only with many rows.
constexpr int kUsualClusterTile = 10240;
constexpr int kBlocksInWaves = 6;  // for each multiprocessor
// This exceeds the static shared memory of the kernels.
constexpr int kStaticSharedBytes = 3072;

bool has_scratch(const Sort& p) { return p.n > kMaxRowWithoutScratch; }

// Whether a block for each row beats sharing rows, provided that a row fits one.
bool prefers_blocks(const Sort& p, int processors) {
  if (p.n <= kMaxUnsplitRow) return true;
  if (!has_scratch(p)) return p.inner > 1 || 2 * p.rows() > processors;
  // A long row takes a whole multiprocessor: it has no neighbours to share cache lines with, and rows run in
  // waves, which must be mostly full.
  return p.inner == 1 && 3 * p.rows() >= 2 * round_up(p.rows(), processors);
}

void copy_single_elements(const Sort& p, Stream stream) {
  if (p.values)
    check(cudaMemcpyAsync(p.values, p.x, p.rows() * p.type.bytes, cudaMemcpyDeviceToDevice, stream));
  if (p.indices) check(cudaMemsetAsync(p.indices, 0, p.rows() * sizeof(int32_t), stream));
}

using Launcher = void (*)(const Sort&, Stream);

// Returns the sort for rows that fit one block, or null.
Launcher choose_block_sort(const Sort& p) {
  if (take_path("sort.single", p.n == 1)) return copy_single_elements;
  if (take_path("sort.enumeration", p.n <= kMaxEnumeratedRow && p.rows() * p.n <= INT32_MAX))
    return sort_by_enumeration;
  if (take_path("sort.network", p.n <= (p.type.bytes == 1 ? kMaxNetworkRowOfBytes : kMaxNetworkRow)))
    return sort_by_network;
  return take_path("sort.block_radix", fits_block_radix(p)) ? sort_by_block_radix : nullptr;
}

// The fewest items with which `warps` warps hold `keys` keys.
int items_for(int64_t keys, int warps) {
  return round_up(ceil_div(keys, warps * kWarp), TileShape::kItemStep);
}

// The tile with which so many blocks cover a row.
TileShape cluster_tile(const Sort& p, int blocks, int wanted_warps) {
  const int64_t keys = ceil_div(p.n, blocks);
  const int items = std::min(items_for(keys, wanted_warps), ClusterShape::max_items(p.type.bytes));
  return {std::max<int>(ceil_div(keys, items * kWarp), TileShape::kMinWarps), items};
}

std::optional<ClusterShape> plan_clusters(const Sort& p, int processors) {
  const int largest_tile = TileShape::kMaxThreads * ClusterShape::max_items(p.type.bytes);
  const int usual_tile = std::min(largest_tile, kUsualClusterTile);
  if (p.n > ClusterShape::kMaxBlocks *
                (p.rows() * ClusterShape::kMaxBlocks > 2 * processors ? largest_tile : usual_tile))
    return std::nullopt;
  int blocks = clamp(std::bit_ceil<uint64_t>(ceil_div(p.n, usual_tile)), 2, ClusterShape::kMaxBlocks);
  // Clusters do not pack perfectly, so they cannot count on every multiprocessor.
  const auto has_processor_each = [&](int size) { return p.rows() * size <= processors * 7 / 8; };
  while (blocks < ClusterShape::kMaxBlocks && has_processor_each(2 * blocks) &&
         p.n >= 2 * blocks * kMinClusterTile) {
    blocks *= 2;
  }
  if (ceil_div(p.n, blocks) > kMaxLonelyClusterTile && 4 * p.rows() * blocks <= processors)
    return std::nullopt;

  // More warps finish a lone tile sooner; fewer have less to count and scan.
  const int warps = has_processor_each(blocks) ? TileShape::kMaxWarps : TileShape::kMinWarps;
  const ClusterShape shape{blocks, cluster_tile(p, blocks, warps)};
  // Where rows run in waves, padding costs as much as keys, and half as many tiles may have less of it.
  if (blocks > 2 && p.n <= blocks / 2 * largest_tile && p.rows() * blocks >= kBlocksInWaves * processors) {
    const ClusterShape halved{blocks / 2, cluster_tile(p, blocks / 2, warps)};
    if (halved.slots() < shape.slots() - shape.slots() / 20 && cluster_fits(p.type.bytes, halved))
      return halved;
  }
  return cluster_fits(p.type.bytes, shape) ? std::optional(shape) : std::nullopt;
}

Plan plan_with(const Sort& p, TileShape tile) {
  return {p.rows(), p.n, p.type.bytes, p.indices != nullptr, p.inner > 1, tile};
}

// Large tiles write long runs, so tiles are only as small as filling the GPU and dividing a row evenly ask
// for, and as scratch allows.
Plan plan_onesweep(const Sort& p, int processors) {
  TileShape smallest = smallest_tile(p.n, p.type.bytes);
  if (plan_with(p, smallest).bytes() > p.scratch.bytes_left()) smallest = portable_tile(p.type.bytes);
  const int64_t share = std::min(p.n, ceil_div(p.rows() * p.n, processors));
  const int max_items = TileShape::max_items(carried_bytes(p));
  TileShape shape{smallest.warps, std::clamp(items_for(share, smallest.warps), smallest.items, max_items)};
  const auto fits = [&] {
    return shape.shared_bytes(carried_bytes(p), p.indices) + kStaticSharedBytes <= max_shared_bytes();
  };
  while (shape.items > smallest.items) {
    const TileShape smaller{shape.warps, shape.items - TileShape::kItemStep};
    if (fits() && ceil_div(p.n, smaller.size()) > ceil_div(p.n, shape.size())) break;
    shape = smaller;
  }
  return plan_with(p, fits() ? shape : compact_tile(p.type.bytes, p.indices));
}

// Calls `sort_rows(problem, arrays)`, which writes contiguous rows. Interleaved rows are sorted into scratch,
// with the results as the spare copy.
template <class SortRows>
void sort_long_rows(const Sort& p, const Plan& plan, Stream stream, SortRows sort_rows) {
  Arrays arrays = plan.carve(p.scratch);
  if (p.inner == 1) return sort_rows(p, arrays);
  Sort rows = p;
  if (p.values) std::swap(rows.values, arrays.spare.values);
  std::swap(rows.indices, arrays.spare.indices);
  sort_rows(rows, arrays);
  if (p.values) interleave(p, p.type.bytes, rows.values, p.values, stream);
  if (p.indices) interleave(p, sizeof(int32_t), rows.indices, p.indices, stream);
}

}  // namespace

void run(const Sort& p, Stream stream) {
  const int processors = multiprocessors();
  if (const Launcher in_blocks = prefers_blocks(p, processors) ? choose_block_sort(p) : nullptr) {
    return in_blocks(p, stream);
  }
  if (!p.has_few_digits && try_sample_sort(p, stream)) return;
  const auto clusters = has_scratch(p) || p.inner == 1 ? plan_clusters(p, processors) : std::nullopt;
  if (take_path("sort.cluster", clusters.has_value())) {
    // Of that plan's arrays, clusters use only the spare copy, and only to interleave.
    return sort_long_rows(
        p, plan_with(p, portable_tile(p.type.bytes)), stream,
        [&](const Sort& rows, const Arrays&) { sort_in_clusters(rows, *clusters, stream); });
  }
  if (const Launcher in_blocks = has_scratch(p) ? nullptr : choose_block_sort(p)) return in_blocks(p, stream);
  const Plan plan = plan_onesweep(p, processors);
  if (!has_scratch(p) || (p.n <= kMaxLongEnumeratedRow && plan.bytes() > p.scratch.bytes_left())) {
    note_path("sort.long_enumeration");
    return sort_by_long_enumeration(p, stream);
  }
  note_path("sort.onesweep");
  sort_long_rows(p, plan, stream, [&](const Sort& rows, const Arrays& arrays) {
    sort_by_onesweep(rows, plan, arrays, stream);
  });
}

}  // namespace gatherops
