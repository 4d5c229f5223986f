// When CUDA takes which kernel for a gather and its gradients, and the scratch that they need.
#pragma once

#include <algorithm>
#include <bit>

#include "engines/scan/counts.h"
#include "ops/group_by/problem.h"
#include "ops/sort/problem.h"

namespace gatherops {
namespace gathering {

// Whether to gather words from a copy of the table in shared memory. Most multiprocessors must get an entry,
// and most of the table must be picked. The picks from a small table share their sectors anyway.
constexpr bool table_on_chip_pays(int64_t batch, int64_t count, int64_t limit, int processors) {
  constexpr int64_t kMinTableWords = 1024;
  return limit >= kMinTableWords && count == clamp(count, limit / 2, 4 * limit) && 2 * batch >= processors;
}

// A Scatter of one slice for each entry runs on the copy engine if the slice has at least this many words.
constexpr int kMinEngineWords = 128;

// Every tile of a Scatter's result reads all updates of its entry. Up to kFewUpdateWords that costs little,
// and a tile has at most kTileBytes. With more updates a tile takes all the shared memory that it needs, and
// tiles pay only if an entry has at most kMaxRereads of them and there are enough entries to fill a GPU.
constexpr int kFewUpdateWords = 4096, kTileBytes = 32 << 10, kMaxRereads = 3, kMinLargeEntries = 28;

}  // namespace gathering

namespace sum {

// ScatterSum adds with integer atomics if its slices are narrow and its ids too many for quick lists.
constexpr bool atomics_pay(int64_t count, int64_t width) { return width <= 4 && count > 256; }

// Linked lists beat the range kernel up to this many ids. They lose sooner if most targets get no update.
constexpr int64_t most_listed_ids(int64_t count, int64_t limit) { return limit > 2 * count ? 128 : 512; }

// Where narrow targets far outnumber the ids, the list kernel writes zeros first and then visits only the
// targets that are picked.
constexpr bool is_sparse(int64_t count, int64_t limit, int64_t slice_bytes) {
  return limit >= 4 * count && slice_bytes <= 64;
}

// How the range kernel divides the result among blocks, and whether it beats ordering the ids first. A block
// takes one strip of one range of one entry's targets. Range r has the targets r, r + ranges, ..., so that
// the frequent ids, which tend to be neighbours, go to different blocks.
struct RangePlan {
  // A block keeps a list of its entry's ids in shared memory, and has a thread for each of its targets.
  static constexpr int kMaxIds = 16384, kMaxTargets = 256;

  // The columns of a strip are a multiple of `step`, or the whole slice, and at most `most`.
  struct Columns {
    int bytes, step, most;
  };

  int range_bits;
  int columns;
  int64_t strips, blocks;
  bool pays;

  // To get enough blocks it first narrows the strips, which divides the work evenly whatever the ids are, and
  // only then adds ranges.
  RangePlan(int64_t batch, int64_t ids, int64_t limit, int64_t width, Columns each)
      : range_bits(std::bit_width<uint64_t>((limit - 1) / kMaxTargets)), columns(each.most) {
    const int64_t bytes = batch * (ids + limit) * width * each.bytes;
    const int64_t wanted_blocks =
        ids > kMaxIds / 2 || bytes < kMinBusyBytes ? kWantedBlocks / 2 : kWantedBlocks;
    const int fewest_columns = std::max(kMinStripBytes / each.bytes, each.step);
    const auto count_blocks = [&] { return (batch << range_bits) * ceil_div(width, columns); };
    const auto is_lopsided = [&] {
      return ids * std::min<int64_t>(columns, width) * each.bytes > kMaxStripTotal + bytes / kMinStripsInAll;
    };
    while (columns > fewest_columns && (count_blocks() < wanted_blocks || is_lopsided())) columns /= 2;
    while (2 * count_blocks() <= wanted_blocks && int64_t{2} << range_bits <= limit) ++range_bits;
    columns = std::min(round_up(ceil_div(width, ceil_div(width, columns)), fewest_columns), width);
    strips = ceil_div(width, columns);
    blocks = count_blocks();
    pays = range_bits == 0 || blocks * (ids + kScansPerBlock) <= kMaxScans + bytes / kBytesPerScan;
  }

 private:
  // Half of kWantedBlocks are enough for a problem below kMinBusyBytes, and for lists that are so long that
  // fewer blocks share a multiprocessor.
  static constexpr int64_t kWantedBlocks = 512, kMinBusyBytes = 16 << 20;
  static constexpr int kMinStripBytes = 128;

  // If all ids are equal, one block reads a whole strip of the updates. Strips are narrowed until that is at
  // most kMaxStripTotal bytes plus one part in kMinStripsInAll of the problem.
  static constexpr int64_t kMaxStripTotal = 1 << 20, kMinStripsInAll = 48;

  // Costs are counted in ids that a block scans. Starting a block costs kScansPerBlock, grouping the ids
  // instead costs kMaxScans, and moving kBytesPerScan of data hides one.
  static constexpr int64_t kScansPerBlock = 8192, kMaxScans = 12 << 20, kBytesPerScan = 12;
};

}  // namespace sum

// The scratch in which CUDA sorts the ids of a ScatterSum, and finds where the ids of each target begin.
struct SortedIds {
  void* sorted;
  int32_t* order;
  uint32_t* offsets;
  Workspace rest;  // for the sort, which on sm_75 needs its preferred size

  SortedIds(Workspace& w, int64_t rows, int64_t count, int64_t limit, int id_bytes)
      : sorted(w.take<std::byte>(rows * count * id_bytes)),
        order(w.take<int32_t>(rows * count)),
        offsets(w.take<uint32_t>(rows * Counts{.segments = limit, .total = count}.offset_stride())),
        rest(w) {
    w.take<std::byte>(rows * Sort::scratch_size(count, id_bytes, true, false).preferred);
  }

  // Sorting loses to IdGroups where the targets are few enough to count in shared memory, and where they are
  // so many that a search for each takes too long.
  static bool pay(int64_t rows, int64_t count, int64_t limit) {
    constexpr int64_t kFewSearches = 1 << 18;
    return limit > grouping::kMaxCountedGroups && (limit <= count || rows * limit <= kFewSearches);
  }
};

// The scratch in which GroupBy orders the ids instead, and counts those of each target.
struct IdGroups {
  int32_t *clamped, *order, *inverse, *sizes;
  Workspace rest;  // for GroupBy, and then for the scan of its sizes

  // `size` says whether `rest` must have the least or the preferred scratch of those two.
  IdGroups(Workspace& w, int64_t rows, int64_t count, int64_t limit, int64_t ScratchSize::* size)
      : clamped(w.take<int32_t>(rows * count)),
        order(w.take<int32_t>(rows * count)),
        inverse(w.take<int32_t>(rows * count)),
        sizes(w.take<int32_t>(rows * limit)),
        rest(w) {
    w.take<std::byte>(
        rows * std::max(GroupBy::scratch_size(count, limit).*size, Counts::scratch_size(limit, count).*size));
  }

  // Whether to order the ids at all, by either way. Below these sizes it is quicker if every block reads all
  // of them. `sum_bytes` is the size of one slice's accumulators.
  static bool pay(int64_t count, int64_t limit, int64_t sum_bytes) {
    constexpr int64_t kFewIds = 1024, kFewIdsAndTargets = 2048, kFewBytes = 32 << 10;
    return count > kFewIds && std::max(count, limit) > kFewIdsAndTargets && sum_bytes > kFewBytes / count;
  }

  // The scratch for one row of ids. It is the sort's only if that pays however many rows there are.
  static ScratchSize scratch_size(int64_t count, int64_t limit, int64_t sum_bytes, int id_bytes) {
    const auto carve = [&](Workspace& w) {
      if (SortedIds::pay(INT32_MAX, count, limit)) return void(SortedIds(w, 1, count, limit, id_bytes));
      IdGroups(w, 1, count, limit, &ScratchSize::preferred);
    };
    return {0, pay(count, limit, sum_bytes) ? Workspace::measure(carve) : 0};
  }
};

}  // namespace gatherops
