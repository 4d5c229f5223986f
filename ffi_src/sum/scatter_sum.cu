// The gradient of gather_idx with several ids for each entry. A tile holds all updates of its entries, and
// each row of the result follows a list of the updates that picked it.
#include "common/paths.h"
#include "gather/problem.h"
#include "sum/tile.cuh"

namespace gatherops {
namespace sum {
namespace {

// The most updates, and the most rows of the result, that a block keeps lists for.
constexpr int64_t kMaxListed = 1024;

// Strips are narrow enough for a tile to write this many rows of the result, if there are as many.
constexpr int64_t kMinResultRows = 64;

constexpr int kEndOfList = INT16_MAX;

// A block takes `entries` whole entries, or `rows` rows of the result of one.
struct Plan {
  Strips strips;
  int entries, rows;
  Divisor<uint32_t> ranges;  // of rows, in an entry
  Divisor<uint32_t> count;   // of ids, in an entry
};

struct Lists {
  int heads[kMaxListed];
  int16_t next[kMaxListed];
};

// Links the `updates` of the block into a list for each of its `results` rows. Atomics make the lists in any
// order, and then each update finds its successor by index. The whole block calls it; a barrier must follow.
__device__ void make_lists(const Picks& picks, const Plan& plan, int64_t first_entry, int64_t first_row,
                           int updates, int results, Lists& lists) {
  constexpr int kPerThread = kMaxListed / kThreads;
  int rows[kPerThread], successors[kPerThread];
#pragma unroll
  for (int j = 0; j < kPerThread; ++j) {
    const int update = j * kThreads + threadIdx.x, entry = plan.count.quotient(update);
    const int64_t row =
        update < updates ? picks(first_entry + entry, plan.count.remainder(update)) - first_row : -1;
    rows[j] = row >= 0 && row < plan.rows ? entry * plan.rows + row : -1;
  }
  for (int i = threadIdx.x; i < results; i += kThreads) lists.heads[i] = kEndOfList;
  __syncthreads();
#pragma unroll
  for (int j = 0; j < kPerThread; ++j) {
    const int update = j * kThreads + threadIdx.x;
    if (rows[j] >= 0) lists.next[update] = atomicExch(&lists.heads[rows[j]], update);
  }
  __syncthreads();
#pragma unroll
  for (int j = 0; j < kPerThread; ++j) {
    const int update = j * kThreads + threadIdx.x;
    successors[j] = kEndOfList;
    for (int other = rows[j] >= 0 ? lists.heads[rows[j]] : kEndOfList; other != kEndOfList;
         other = lists.next[other]) {
      if (other > update) successors[j] = min(successors[j], other);
    }
  }
  __syncthreads();
#pragma unroll
  for (int j = 0; j < kPerThread; ++j) {
    const int update = j * kThreads + threadIdx.x;
    if (rows[j] < 0) continue;
    lists.next[update] = successors[j];
    atomicMin(&lists.heads[rows[j]], update);
  }
}

template <class Share>
__global__ void __launch_bounds__(kThreads)
    sum_picks(const __grid_constant__ ScatterSum p, const __grid_constant__ Plan plan,
              Divisor<uint32_t> lanes) {
  extern __shared__ __align__(kVectorBytes) std::byte shared[];
  __shared__ Lists lists;
  const int job = plan.strips.count.quotient(blockIdx.x);
  const int64_t first_entry = int64_t{plan.ranges.quotient(job)} * plan.entries;
  const int64_t first_row = int64_t{plan.ranges.remainder(job)} * plan.rows;
  const int entries = min(p.batch - first_entry, int64_t{plan.entries}), updates = entries * p.picks.count;
  const int results = entries * min(p.picks.limit - first_row, int64_t{plan.rows});

  Tile<Share> tile(plan.strips, plan.strips.count.remainder(blockIdx.x), lanes, shared);
  tile.load(p.updates.map(first_entry) * p.picks.count, updates);
  make_lists(p.picks, plan, first_entry, first_row, updates, results, lists);
  tile.wait();
  __syncthreads();

  auto* out = reinterpret_cast<typename Share::Float*>(p.out);
  tile.for_each_share(results, [&](int i, const Share& share) {
    Sums<Share> sums;
    for (int update = lists.heads[i]; update != kEndOfList; update = lists.next[update])
      sums.add(tile.row(update, share));
    sums.store(tile.part_of(out, first_entry * p.picks.limit + first_row + i), share);
  });
}

Plan make_plan(const ScatterSum& p) {
  const int64_t count = std::max<int64_t>(p.picks.count, 1), limit = p.picks.limit,
                row_bytes = p.width * bytes_of(p.type);
  const int64_t tile_bytes = tile_bytes_for(p.batch * (count + limit) * row_bytes);
  const Strips strips(p.updates.data, (p.updates.map(p.batch - 1) + 1) * p.picks.count, row_bytes, p.out,
                      tile_bytes / std::max(count, std::min(limit, kMinResultRows)));

  // Every range loads all updates, so it writes several times as many rows.
  const int64_t ranges =
      ceil_div(limit, std::min(std::max(4 * count, tile_bytes / strips.bytes), kMaxListed));
  int64_t entries = 1;
  if (ranges == 1 && p.updates.map.is_identity()) {
    entries = std::max<int64_t>(std::min(tile_bytes / strips.bytes, kMaxListed) / std::max(count, limit), 1);
  }
  return {strips, int(entries), int(ceil_div(limit, ranges)), Divisor<uint32_t>(ranges),
          Divisor<uint32_t>(count)};
}

}  // namespace
}  // namespace sum

void run(const ScatterSum& p, Stream stream) {
  using namespace sum;
  if (p.picks.count > kMaxListed) throw std::invalid_argument("too many ids to sum without grouping them");
  take_path("scatter_sum.lists");
  const Plan plan = make_plan(p);
  const Strips& strips = plan.strips;
  const Grid grid{ceil_div(p.batch, plan.entries) * plan.ranges.value() * strips.count.value(), kThreads,
                  strips.tile_bytes(plan.entries * p.picks.count)};
  with_share(p.type, strips.vectors, strips.bytes / bytes_of(p.type),
             [&]<class Share>(std::type_identity<Share>) {
               launch(sum_picks<Share>, grid, stream, p, plan, strips.lanes<Share>());
             });
}

}  // namespace gatherops
