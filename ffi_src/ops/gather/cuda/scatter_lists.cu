// ScatterSum by linked lists, for few ids and for any problem that has no scratch.
//
// A block takes a range of targets. It loads the updates of its entry into shared memory, links those with
// the same target in the order of their ids, and sums each list. If the updates exceed a tile, it does so in
// rounds and carries the sums along. It writes its range once, but reads all updates of its entry.
#include "base/cuda/map_entry.cuh"
#include "base/paths.h"
#include "engines/sum/cuda/tile.cuh"
#include "ops/gather/cuda/scatter_sum.h"
#include "ops/gather/cuda/zeros.cuh"

namespace gatherops::sum {
namespace {

// The most updates, and the most targets, that a block keeps lists for.
constexpr int64_t kMaxUpdates = 1024, kMaxTargets = 4096;

// Strips are narrow enough for a tile to write this many targets, if there are as many.
constexpr int64_t kMinTargets = 64;

// Blocks with narrow slices mostly wait for memory, so many should share a multiprocessor.
constexpr int kBlocksPerProcessor = 6;

// The shared memory for the sums that one round leaves to the next.
constexpr int64_t kCarryBytes = 24 << 10;

constexpr int kEndOfList = INT16_MAX;

// A block takes `entries` whole entries, or a range of the targets of one.
struct Plan {
  Strips strips;
  int entries, targets;
  Divisor<uint32_t> ranges;  // of targets, in an entry
  Divisor<uint32_t> count;   // of an entry's ids, in one round
  int heads_bytes, carry_bytes;
  bool is_sparse;
};

struct Lists {
  int* heads;        // for each target, its first update
  int16_t* targets;  // for each update, its target, or -1
  int16_t* next;     // for each update, the next one with the same target
};

// Neighbouring updates with the same target form a run, which is in order already. Atomics chain a target's
// runs in any order. The end of each run then walks that chain to find the next run by index, and the first
// run becomes the head. The whole block calls it, and a barrier must follow.
__device__ void make_lists(const Picks& picks, const Plan& plan, int64_t first_entry, int64_t first_target,
                           int64_t first_id, int updates, int results, Lists lists) {
  __shared__ int16_t other_runs[kMaxUpdates];
  int16_t* targets = lists.targets;
#pragma unroll 4
  for (int update = threadIdx.x; update < updates; update += kThreads) {
    const int entry = plan.count.quotient(update);
    const int64_t first = map_entry(picks.map, first_entry + entry) * picks.count + first_id;
    const uint64_t target = picks.resolve(picks.ids[first + plan.count.remainder(update)]) - first_target;
    targets[update] = target < plan.targets ? int(entry * plan.targets + target) : -1;
  }
#pragma unroll 1
  for (int i = 4 * threadIdx.x; i < results; i += 4 * kThreads) {
    *reinterpret_cast<int4*>(lists.heads + i) = {kEndOfList, kEndOfList, kEndOfList, kEndOfList};
  }
  __syncthreads();

#pragma unroll 1
  for (int update = threadIdx.x; update < updates; update += kThreads) {
    const int target = targets[update];
    if (target < 0) continue;
    lists.next[update] = update + 1 < updates && targets[update + 1] == target ? update + 1 : kEndOfList;
    if (update == 0 || targets[update - 1] != target)
      other_runs[update] = atomicExch(&lists.heads[target], update);
  }
  __syncthreads();

#pragma unroll 1
  for (int update = threadIdx.x; update < updates; update += kThreads) {
    if (targets[update] < 0 || lists.next[update] != kEndOfList) continue;
    int successor = kEndOfList;
    for (int other = lists.heads[targets[update]]; other != kEndOfList; other = other_runs[other]) {
      if (other > update) successor = min(successor, other);
    }
    lists.next[update] = successor;
  }
  __syncthreads();

#pragma unroll 1
  for (int update = threadIdx.x; update < updates; update += kThreads) {
    if (targets[update] >= 0) atomicMin(&lists.heads[targets[update]], update);
  }
}

template <class Columns>
__global__ void __launch_bounds__(kThreads, resident_blocks(kThreads, kBlocksPerProcessor))
    sum_picks(const __grid_constant__ ScatterSum p, const __grid_constant__ Plan plan, Teams teams) {
  extern __shared__ __align__(kTileAlignment) std::byte shared[];
  __shared__ int16_t targets[kMaxUpdates], next[kMaxUpdates];
  const Lists lists{reinterpret_cast<int*>(shared), targets, next};
  const int block = plan.strips.count.quotient(blockIdx.x);
  const int64_t first_entry = int64_t{plan.ranges.quotient(block)} * plan.entries;
  const int64_t first_target = int64_t{plan.ranges.remainder(block)} * plan.targets;
  const int entries = min(p.batch - first_entry, int64_t{plan.entries});
  const int results = entries * min(p.picks.limit - first_target, int64_t{plan.targets});
  const int64_t first_result = first_entry * p.picks.limit + first_target;
  Tile<Columns> tile(plan.strips, teams, plan.strips.count.remainder(blockIdx.x));
  auto* carry = reinterpret_cast<typename Tile<Columns>::Chunk*>(shared + plan.heads_bytes);
  const bool is_one_round = plan.carry_bytes == 0;
  if (plan.is_sparse) {
    store_zeros(is_one_round ? p.out + first_result * plan.strips.bytes : shared + plan.heads_bytes,
                is_one_round ? results * plan.strips.bytes : plan.carry_bytes);
  }

  int64_t first_id = 0;
  int updates = 0;
  const auto sum_target = [&](int i, const auto& column) {
    Sums<Columns> sums;
    if (first_id > 0) sums.values = carry[i * tile.num_lanes() + column.lane];
#pragma unroll 1
    for (int update = lists.heads[i]; update != kEndOfList; update = lists.next[update]) {
      sums.add(column.at(update * plan.strips.pitch));
    }
    return sums;
  };
  // Calls visit(target, column) for every target or, if sparse, for those that this round's updates pick.
  const auto for_each_target = [&](auto visit) {
    tile.for_each_column([&](int team, const auto& column) {
#pragma unroll 1
      for (int j = team; j < (plan.is_sparse ? updates : results); j += tile.num_teams()) {
        const int i = plan.is_sparse ? targets[j] : j;
        if (!plan.is_sparse || (i >= 0 && lists.heads[i] == j)) visit(i, column);
      }
    });
  };

#pragma unroll 1
  for (;; first_id += plan.count.value()) {
    updates = entries * min(p.picks.count - first_id, int64_t{plan.count.value()});
    tile.load(shared + plan.heads_bytes + plan.carry_bytes,
              map_entry(p.updates.map, first_entry) * p.picks.count + first_id, updates);
    make_lists(p.picks, plan, first_entry, first_target, first_id, updates, entries * plan.targets, lists);
    wait_for_async_copies();
    if (first_id + plan.count.value() >= p.picks.count) break;
    for_each_target([&](int i, const auto& column) {
      carry[i * tile.num_lanes() + column.lane] = sum_target(i, column).values;
    });
    __syncthreads();
  }
  auto* out = reinterpret_cast<typename Columns::Float*>(p.out);
  if (plan.is_sparse && is_one_round) {
    for_each_target([&](int i, const auto& column) {
      sum_target(i, column).store(tile.place_in(out, first_result + i, column), column.own);
    });
  } else {
    tile.write_slices(out, first_result, 0, results, sum_target);
  }
}

template <class Columns>
Plan make_plan(const ScatterSum& p, const Strips& strips, int64_t count, int64_t tile_bytes) {
  const int64_t limit = p.picks.limit;
  const bool sparse =
      take_path("scatter_sum.sparse", strips.count.value() == 1 && is_sparse(count, limit, strips.bytes));
  const int64_t tile_targets = std::min(tile_bytes / strips.bytes, sparse ? 2 * kMaxTargets : kMaxTargets);
  const int64_t target_carry =
      count < p.picks.count ? Columns::lanes(strips.columns) * sizeof(typename Tile<Columns>::Chunk) : 0;

  // Every range loads all the updates. To pay for that, it should have several times as many targets.
  int64_t most_targets = std::max(4 * count, tile_targets);
  if (target_carry > 0) most_targets = std::min(most_targets, kCarryBytes / target_carry);
  const int64_t ranges = ceil_div(limit, most_targets), targets = ceil_div(limit, ranges);
  const bool takes_entries = p.updates.map.is_identity() && ranges == 1 && target_carry == 0;
  const int64_t entries =
      takes_entries ? clamp(tile_targets / std::max(count, limit), 1, kMaxUpdates / count) : 1;
  return {.strips = strips,
          .entries = int(entries),
          .targets = int(targets),
          .ranges = Divisor<uint32_t>(ranges),
          .count = Divisor<uint32_t>(count),
          .heads_bytes = int(round_up(entries * targets * sizeof(int), kTileAlignment)),
          .carry_bytes = int(round_up(targets * target_carry, kTileAlignment)),
          .is_sparse = sparse};
}

// Returns false, having done nothing, if rounds of this many ids don't fit shared memory.
bool try_rounds_of(int64_t most_ids, const ScatterSum& p, Stream stream) {
  const int64_t ids = std::max<int64_t>(p.picks.count, 1), limit = p.picks.limit;
  const int64_t count = ceil_div(ids, ceil_div(ids, most_ids));
  const int64_t tile_bytes = tile_bytes_for(p.batch * (ids + limit) * p.width * bytes_of(p.type));
  const Strips strips(p.updates.data, entries_of(p.updates.map, p.batch) * p.picks.count, p.type, p.width,
                      p.out, tile_bytes / std::max(count, std::min(limit, kMinTargets)));
  bool fits = false;
  with_columns(p.type, strips.vectors, strips.columns, [&]<class Columns>(std::type_identity<Columns>) {
    const Plan plan = make_plan<Columns>(p, strips, count, tile_bytes);
    const Grid grid{ceil_div(p.batch, plan.entries) * plan.ranges.value() * strips.count.value(), kThreads,
                    plan.heads_bytes + plan.carry_bytes + strips.tile_bytes(plan.entries * count)};
    fits = grid.shared_bytes <= shared_room(sum_picks<Columns>);
    if (fits) launch(sum_picks<Columns>, grid, stream, p, plan, Tile<Columns>::teams(strips));
  });
  return fits;
}

}  // namespace

void scatter_by_lists(const ScatterSum& p, Stream stream) {
  for (int64_t most_ids = kMaxUpdates; most_ids > 0; most_ids /= 2) {
    if (try_rounds_of(most_ids, p, stream)) return;
  }
  throw std::runtime_error("the sums do not fit the GPU's shared memory");
}

}  // namespace gatherops::sum
