// Segments that reach across the cuts between tiles: the partial sums they leave, and the kernel that joins
// them.
#pragma once

#include "sum/sums.cuh"

namespace gatherops::sum {

// A block joins this many columns, at kThreads / kJoinLanes neighbouring cuts.
constexpr int kJoinLanes = 4, kJoinColumns = kJoinLanes * kSpreadColumns, kJoinCuts = kThreads / kJoinLanes;
constexpr int kJoinInFlight = 8;

// Cut c lies between tiles c and c + 1, which are numbered across the batch so as to skip the last of each
// entry.
struct alignas(16) Cut {
  int64_t out_row;  // of the segment that crosses this cut and no later one
  int64_t crossed;  // the number of cuts that it crosses; zero if there is no such segment
};

template <class Sum>
struct Cuts {
  int64_t count;
  Cut* records;
  Sum* partials;  // [count, 2, width]

  // The rows of `partials` that the tiles on either side of a cut write, for the segment that crosses it.
  // A tile that lies wholly inside a segment writes only the row before its next cut.
  __device__ static int64_t before(int64_t cut) { return 2 * cut; }
  __device__ static int64_t after(int64_t cut) { return 2 * cut + 1; }
};

// A segment of few parts is one thread's work. At most one longer segment can end among a block's cuts, and
// all its threads share that.
template <class Float>
__global__ void __launch_bounds__(kThreads)
    join_cut_segments(Cuts<Accumulator<Float>> cuts, int64_t width, Divisor<uint32_t> strips, Float* out) {
  using Columns = SpreadColumns<Float>;
  __shared__ int64_t long_cut;
  const int64_t column = int64_t{strips.remainder(blockIdx.x)} * kJoinColumns;
  const Columns share(threadIdx.x % kJoinLanes, kJoinLanes, min(width - column, int64_t{kJoinColumns}));
  const int team = threadIdx.x / kJoinLanes;

  // Every `stride`-th part of a segment, from part `first` on.
  const auto sum_parts = [&](int64_t cut, int64_t crossed, int first, int stride) {
    Sums<Columns> sums;
    if (share.is_empty()) return sums;
    sums.template add_each<kJoinInFlight>(ceil_div(crossed + 1 - first, stride), [&](int64_t i) {
      const int64_t part = first + i * stride;
      return share.load(cuts.partials + (part == 0 ? cuts.after(cut) : cuts.before(cut + 1 - part)) * width +
                        column);
    });
    return sums;
  };

  const int64_t cut = int64_t{strips.quotient(blockIdx.x)} * kJoinCuts + team;
  Cut record = cut < cuts.count ? cuts.records[cut] : Cut{};
  const bool is_long = record.crossed >= kJoinCuts;
  if (is_long && share.lane == 0) long_cut = cut;
  const bool any_long = __syncthreads_or(is_long);
  if (record.crossed > 0 && !is_long && !share.is_empty()) {
    sum_parts(cut, record.crossed, 0, 1).store(out + record.out_row * width + column, share);
  }
  if (!any_long) return;
  record = cuts.records[long_cut];
  Sums<Columns> sums = sum_parts(long_cut, record.crossed, team, kJoinCuts);
  sums.add_across_block(kJoinLanes);
  if (team == 0 && !share.is_empty()) sums.store(out + record.out_row * width + column, share);
}

template <class Float>
void join(const Cuts<Accumulator<Float>>& cuts, int64_t width, Float* out, Stream stream) {
  if (cuts.count == 0) return;
  const int64_t strips = ceil_div(width, kJoinColumns);
  launch(join_cut_segments<Float>, {ceil_div(cuts.count, kJoinCuts) * strips, kThreads}, stream, cuts, width,
         Divisor<uint32_t>(strips), out);
}

}  // namespace gatherops::sum
