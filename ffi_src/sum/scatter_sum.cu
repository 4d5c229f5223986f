// The gradient of gather_idx with several ids for each entry. A tile holds all updates of its entries, and
// each row of the result follows a list of the updates that picked it.
#include "common/map_entry.cuh"
#include "common/paths.h"
#include "gather/problem.h"
#include "sum/tile.cuh"

namespace gatherops {
namespace sum {
namespace {

// The most updates, and the most rows of the result, that a block keeps lists for.
constexpr int64_t kMaxUpdates = 1024, kMaxResults = 4096;

// Strips are narrow enough for a tile to write this many rows of the result, if there are as many.
constexpr int64_t kMinResultRows = 64;

constexpr int kEndOfList = INT16_MAX;

// A block takes `entries` whole entries, or `rows` rows of the result of one.
struct Plan {
  Strips strips;
  int entries, rows;
  Divisor<uint32_t> ranges;  // of rows, in an entry
  Divisor<uint32_t> count;   // of ids, in an entry
  int heads_bytes;
};

struct Lists {
  int* heads;     // for each row of the result, its first update
  int16_t* next;  // for each update, the next one with the same row
};

// The whole block calls it, and a barrier must follow. Neighbouring updates with the same row form a run,
// which is in order already. Atomics link the runs in any order, and then each finds its successor by index.
__device__ void make_lists(const Picks& picks, const Plan& plan, int64_t first_entry, int64_t first_row,
                           int updates, int results, Lists lists) {
  __shared__ int16_t rows[kMaxUpdates], other_runs[kMaxUpdates];
  const auto id_index = [&](int update) {
    return map_entry(picks.map, first_entry + plan.count.quotient(update)) * picks.count +
           plan.count.remainder(update);
  };
  const auto set_row = [&](int update, int64_t id) {
    const uint64_t row = picks.resolve(id) - first_row;
    rows[update] = row < plan.rows ? int(plan.count.quotient(update) * plan.rows + row) : -1;
  };
  if (picks.ids.is_int32() && picks.map.is_identity()) {
    const int32_t* ids =
        static_cast<const int32_t*>(picks.ids.data) + first_entry * picks.count + threadIdx.x;
    int32_t loaded[kMaxUpdates / kThreads];
#pragma unroll
    for (int j = 0; j < kMaxUpdates; j += kThreads)
      loaded[j / kThreads] = j + threadIdx.x < updates ? ids[j] : 0;
#pragma unroll
    for (int j = 0; j < kMaxUpdates; j += kThreads) {
      if (j + threadIdx.x < updates) set_row(j + threadIdx.x, loaded[j / kThreads]);
    }
  } else {
#pragma unroll 1
    for (int update = threadIdx.x; update < updates; update += kThreads)
      set_row(update, picks.ids[id_index(update)]);
  }
#pragma unroll 1
  for (int i = threadIdx.x; i < results; i += kThreads) lists.heads[i] = kEndOfList;
  __syncthreads();

#pragma unroll 1
  for (int update = threadIdx.x; update < updates; update += kThreads) {
    const int row = rows[update];
    if (row < 0) continue;
    lists.next[update] = update + 1 < updates && rows[update + 1] == row ? update + 1 : kEndOfList;
    if (update == 0 || rows[update - 1] != row) other_runs[update] = atomicExch(&lists.heads[row], update);
  }
  __syncthreads();

#pragma unroll 1
  for (int update = threadIdx.x; update < updates; update += kThreads) {
    if (rows[update] < 0 || lists.next[update] != kEndOfList) continue;
    int successor = kEndOfList;
    for (int other = lists.heads[rows[update]]; other != kEndOfList; other = other_runs[other]) {
      if (other > update) successor = min(successor, other);
    }
    lists.next[update] = successor;
  }
  __syncthreads();

#pragma unroll 1
  for (int update = threadIdx.x; update < updates; update += kThreads) {
    if (rows[update] >= 0) atomicMin(&lists.heads[rows[update]], update);
  }
}

template <class Share>
__global__ void __launch_bounds__(kThreads, kTilesPerProcessor)
    sum_picks(const __grid_constant__ ScatterSum p, const __grid_constant__ Plan plan, Teams teams) {
  extern __shared__ __align__(kTileAlignment) std::byte shared[];
  __shared__ int16_t next[kMaxUpdates];
  const Lists lists{reinterpret_cast<int*>(shared), next};
  const int job = plan.strips.count.quotient(blockIdx.x);
  const int64_t first_entry = int64_t{plan.ranges.quotient(job)} * plan.entries;
  const int64_t first_row = int64_t{plan.ranges.remainder(job)} * plan.rows;
  const int entries = min(p.batch - first_entry, int64_t{plan.entries}), updates = entries * p.picks.count;
  const int results = entries * min(p.picks.limit - first_row, int64_t{plan.rows});

  Tile<Share> tile(plan.strips, teams, plan.strips.count.remainder(blockIdx.x));
  tile.load(shared + plan.heads_bytes, map_entry(p.updates.map, first_entry) * p.picks.count, updates);
  make_lists(p.picks, plan, first_entry, first_row, updates, entries * plan.rows, lists);
  Strips::wait();

  auto* out = reinterpret_cast<typename Share::Float*>(p.out);
  tile.write_rows(
      out, first_entry * p.picks.limit + first_row, 0, results,
      [&](int i, const auto& column) {
        Sums<Share> sums;
#pragma unroll 1
        for (int update = lists.heads[i]; update != kEndOfList; update = lists.next[update]) {
          sums.add(column.at(update * plan.strips.pitch));
        }
        return sums;
      },
      [&](int i) { return lists.heads[i] == kEndOfList; });
}

Plan make_plan(const ScatterSum& p) {
  const int64_t count = std::max<int64_t>(p.picks.count, 1), limit = p.picks.limit;
  const int64_t tile_bytes = tile_bytes_for(p.batch * (count + limit) * p.width * bytes_of(p.type));
  const Strips strips(p.updates.data, (p.updates.map(p.batch - 1) + 1) * p.picks.count, p.type, p.width,
                      p.out, tile_bytes / std::max(count, std::min(limit, kMinResultRows)));
  const int64_t tile_rows = std::min(tile_bytes / strips.bytes, kMaxResults);

  // Every range loads all updates, so it writes several times as many rows.
  const int64_t ranges = ceil_div(limit, std::max(4 * count, tile_rows)), rows = ceil_div(limit, ranges);
  const int64_t entries = p.updates.map.is_identity() && ranges == 1
                              ? clamp(tile_rows / std::max(count, limit), 1, kMaxUpdates / count)
                              : 1;
  return {strips,
          int(entries),
          int(rows),
          Divisor<uint32_t>(ranges),
          Divisor<uint32_t>(count),
          int(round_up(entries * rows * sizeof(int), kTileAlignment))};
}

}  // namespace
}  // namespace sum

void run(const ScatterSum& p, Stream stream) {
  using namespace sum;
  if (p.picks.count > kMaxUpdates) throw std::invalid_argument("too many ids to sum without grouping them");
  take_path("scatter_sum.lists");
  const Plan plan = make_plan(p);
  const Strips& strips = plan.strips;
  const Grid grid{ceil_div(p.batch, plan.entries) * plan.ranges.value() * strips.count.value(), kThreads,
                  plan.heads_bytes + strips.tile_bytes(plan.entries * p.picks.count)};
  with_share(p.type, strips.vectors, strips.columns, [&]<class Share>(std::type_identity<Share>) {
    launch(sum_picks<Share>, grid, stream, p, plan, Tile<Share>::teams(strips));
  });
}

}  // namespace gatherops
