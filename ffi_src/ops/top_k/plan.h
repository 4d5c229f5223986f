// The ways in which the CUDA top-k can go, the thresholds between them as measured on an H100, and the
// scratch that each takes. No GPU is asked.
#pragma once

#include "ops/sort/problem.h"
#include "ops/top_k/pyramid.h"

namespace gatherops::topk {

constexpr int kMaxRankedK = 256;    // the most results that a selecting block can also sort
constexpr int kGridTile = 4096;     // elements that a block of the grid-wide selection reads at a time
constexpr int kMaxRowBlocks = 512;  // blocks that share a row there
// Where n / k is at least this, scratch stays under a tenth of the input.
constexpr int kSmallKRatio = 100;

// Whether selecting would save too little of a full sort.
constexpr bool keeps_most(int64_t n, int64_t k) { return k > n / 2; }

// Whether a selecting block also sorts its results, however many rows there are. That takes k^2 comparisons.
constexpr bool is_always_ranked(int64_t n, int64_t k) { return k <= (n < kMinPyramidRow ? 32 : 64); }

constexpr int kMaxWarpRow = 32 * kThreadItems;

// The choices that depend on how many rows each multiprocessor gets.
struct Load {
  int64_t rows, n, k;
  int processors;

  int64_t rows_each() const { return ceil_div(rows, processors); }

  // A warp's merge takes k steps, one after the other. Only many rows hide that, and a sort soon overtakes
  // it.
  bool suits_warps() const {
    const int max_k = rows_each() <= 8 ? 8 : keeps_most(n, k) ? 16 : 64;
    return n <= kMaxWarpRow && k < n && k <= max_k;
  }

  // With fewer keys, or fewer comparisons, the work is done sooner than another kernel is launched.
  bool repays_pyramid() const { return rows_each() * n > 12288; }
  bool ranks_quickly() const { return rows_each() * k * k <= 1 << 17; }

  // A block for each row is quicker unless it leaves much of the GPU idle. The grid takes half as long again
  // for each key, and has its launches to pay for.
  bool prefers_streams(int64_t keys) const {
    constexpr int64_t kGridLaunchKeys =
        24576;  // what one block streams through while the grid's passes launch
    const int64_t shared_evenly = rows * keys / processors;
    return rows_each() * keys <= shared_evenly + shared_evenly / 2 + kGridLaunchKeys;
  }

  // With many rows, what counts is the work of all warps, and each has about half a load's worth besides its
  // loads. But a block should keep k threads to bound the k-th key closely.
  bool prefers_two_loads(int64_t loads) const {
    const bool is_less_work = 5 * ceil_div(loads, 64) < 3 * ceil_div(loads, 32);
    return is_less_work && k <= loads / 2 && rows_each() > 32;
  }
};

// The digits of the selections that read their keys again in every pass.
GATHEROPS_HD constexpr int digit_bits(int key_bytes) { return key_bytes <= 2 ? 8 : 11; }
GATHEROPS_HD constexpr int digit_passes(int key_bytes) {
  return ceil_div(8 * key_bytes, digit_bits(key_bytes));
}

// The blocks of a row share a histogram for each pass, and two states of the search.
constexpr int64_t grid_state_bytes(int key_bytes) {
  return digit_passes(key_bytes) * (4 << digit_bits(key_bytes)) + 2 * (key_bytes == 8 ? 24 : 16);
}

struct GridArrays {
  void* states;   // one for each row
  void* tallies;  // two counts for each block
};

inline GridArrays carve_grid(int64_t rows, int64_t slots, int key_bytes, Workspace& scratch) {
  return {scratch.take<std::byte>(rows * grid_state_bytes(key_bytes)),
          scratch.take<uint64_t>(rows * std::min<int64_t>(ceil_div(slots, kGridTile), kMaxRowBlocks))};
}

enum class Method {
  kSortRows,       // sort whole rows, and copy the first k
  kRankInBlock,    // one block selects and sorts
  kSelectAndSort,  // select into scratch in input order, and sort from there
};

struct Arrays {
  void* values = nullptr;        // what is selected but not sorted, or else the sorted rows
  int32_t* positions = nullptr;  // of those values
  void* bests[kMaxLevels] = {};  // the levels above the input
  // What is left for a selection from the top level, and for one from the input and then the sort.
  Workspace beside_levels, beside_values;
};

struct Plan {
  int64_t rows, k;
  int key_bytes;
  Method method;
  Pyramid pyramid;

  int64_t n() const { return pyramid.n[0]; }

  // Selects with `pyramid` in the least scratch.
  static Plan frugal(int64_t rows, int64_t k, int key_bytes, const Pyramid& pyramid) {
    const bool ranks = k <= kMaxRankedK && pyramid.suits_block(k, key_bytes);
    return {rows, k, key_bytes, ranks ? Method::kRankInBlock : Method::kSelectAndSort, pyramid};
  }

  Plan with(Method other) const { return {rows, k, key_bytes, other, pyramid}; }

  // The sort and the grid-wide selection adapt to what is left. The first is set aside its least scratch and
  // the second none, unless `is_generous`.
  Arrays carve(Workspace scratch, bool is_generous = false) const {
    Arrays arrays;
    const bool in_block = pyramid.suits_block(k, key_bytes);
    const int64_t sorted = method == Method::kSortRows ? n() : k;
    // Without a block that descends the pyramid, its top level is dead before any value is written.
    Workspace for_levels = scratch;
    if (method != Method::kRankInBlock && k < n()) {
      arrays.values = scratch.take<std::byte>(rows * sorted * key_bytes);
      arrays.positions = scratch.take<int32_t>(rows * sorted);
      if (in_block) for_levels = scratch;
    }
    arrays.beside_values = scratch;
    const ScratchSize sort = Sort::scratch_size(sorted, key_bytes, true, /*interleaved=*/false);
    Workspace(scratch).take<std::byte>(rows * (is_generous ? sort.preferred : sort.least));
    if (method == Method::kSortRows) return arrays;

    for (int level = 1; level < pyramid.levels; ++level) {
      arrays.bests[level] = for_levels.take<std::byte>(rows * pyramid.n[level] * key_bytes);
    }
    arrays.beside_levels = for_levels;
    if (is_generous && !in_block) {
      carve_grid(rows, max_slots(n()), key_bytes, scratch);
      if (pyramid.top() > block_capacity(key_bytes)) carve_grid(rows, pyramid.top(), key_bytes, for_levels);
    }
    return arrays;
  }

  int64_t bytes(bool is_generous = false) const {
    return Workspace::measure([&](Workspace& scratch) { carve(scratch, is_generous); });
  }
};

// The least is for selecting without a pyramid. The preferred size is enough for whatever plan a launch
// favours, as far as kSmallKRatio allows.
inline ScratchSize scratch_size(int64_t n, int64_t k, int key_bytes) {
  const Plan flat = Plan::frugal(1, k, key_bytes, Pyramid(n)), by_sort = flat.with(Method::kSortRows);
  if (k == n) return {by_sort.bytes(), by_sort.bytes(true)};
  ScratchSize size = ScratchSize::exactly(flat.bytes());
  const auto make_room_for = [&](const Plan& plan) {
    const bool is_allowed = n < k * kSmallKRatio || 10 * plan.bytes(true) < n * key_bytes;
    if (is_allowed) size.preferred = std::max(size.preferred, plan.bytes(true));
    return is_allowed;
  };
  const Plan layered = Plan::frugal(1, k, key_bytes, best_pyramid(n, k, key_bytes));
  if (!make_room_for(layered)) make_room_for(flat);
  if (!is_always_ranked(n, k)) make_room_for(layered.with(Method::kSelectAndSort));
  if (keeps_most(n, k)) make_room_for(by_sort);
  return size;
}

}  // namespace gatherops::topk
