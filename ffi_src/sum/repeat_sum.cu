// The gradient of a repeat with one count. Short sums are taken from tiles that hold whole slices. Long ones
// stream from global memory, in parts that a second launch adds up where slices alone cannot fill the GPU.
#include "common/paths.h"
#include "repeat/problem.h"
#include "sum/tile.cuh"

namespace gatherops {
namespace sum {
namespace {

// A streaming block reads runs of this many bytes of a row, or shorter ones to make kMinStreams blocks.
constexpr int64_t kStreamBytes = 512, kMinStreams = 256;

// Sums are cut into parts to make about this many blocks, if a thread would have more than kMaxUncutRows.
constexpr int64_t kWantedStreams = 2048, kMaxUncutRows = 64, kMinThreadRows = 16;

template <class Share>
__global__ void __launch_bounds__(kThreads, kTilesPerProcessor)
    sum_short_repeats(const __grid_constant__ Strips strips, Divisor<uint32_t> lanes, int64_t slices,
                      int times, int tile_slices, typename Share::Float* out) {
  extern __shared__ __align__(kVectorBytes) std::byte shared[];
  const int64_t first = int64_t{strips.count.quotient(blockIdx.x)} * tile_slices;
  const int n = min(slices - first, int64_t{tile_slices});
  Tile<Share> tile(strips, strips.count.remainder(blockIdx.x), lanes, shared);
  tile.load(first * times, n * times);
  tile.wait();
  __syncthreads();
  if (tile.is_long(times)) tile.add_up_groups();
  tile.for_each_share(n, [&](int i, const Share& share) {
    tile.sum(i * times, (i + 1) * times, share).store(tile.part_of(out, first + i), share);
  });
}

struct Streams {
  int64_t times, width, part_rows;
  Divisor<uint32_t> lanes, strips, parts;
};

// Sums x [slices, times, width] to [slices, parts, width]: into `partials` if there are several parts.
template <class Share, class Out>
__global__ void __launch_bounds__(kThreads)
    sum_long_repeats(Streams s, const typename Share::Float* __restrict__ x, Accumulator<Out>* partials,
                     Out* out) {
  constexpr int kInFlight = Share::kPacked ? 8 : 16 / Share::kColumns;
  const int lanes = s.lanes.value(), teams = s.lanes.quotient(kThreads), team = s.lanes.quotient(threadIdx.x);
  const int64_t out_row = s.strips.quotient(blockIdx.x), columns = lanes * Share::kColumns;
  const int64_t column = s.strips.remainder(blockIdx.x) * columns,
                first = s.parts.remainder(out_row) * s.part_rows;
  const Share share(s.lanes.remainder(threadIdx.x), lanes, min(columns, s.width - column));
  const int rows = min(s.part_rows, s.times - first);
  x += (s.parts.quotient(out_row) * s.times + first + team) * s.width + column;
  Sums<Share> sums;
  if (team < teams && !share.is_empty()) {
    const int64_t stride = teams * s.width;
    sums.template add_each<kInFlight>((rows - team + teams - 1) / teams,
                                      [&](int i) { return share.load(x + i * stride); });
  }
  sums.add_across_block(lanes);
  if (team > 0 || share.is_empty()) return;
  if (partials) return sums.store(partials + out_row * s.width + column, share);
  sums.store(out + out_row * s.width + column, share);
}

void sum_short(const RepeatSum& p, Stream stream) {
  const int64_t row_bytes = p.width * bytes_of(p.type), times = std::max<int64_t>(p.times, 1);
  const int64_t tile_bytes = tile_bytes_for(p.slices * times * row_bytes);
  const Strips strips(p.x, p.slices * p.times, row_bytes, p.out, tile_bytes / times);
  const int tile_slices = clamp(tile_bytes / (times * strips.bytes), 1, p.slices), rows = tile_slices * times;
  with_share(
      p.type, strips.vectors, strips.bytes / bytes_of(p.type), [&]<class Share>(std::type_identity<Share>) {
        const int shared_bytes =
            strips.tile_bytes(rows) + (times >= 2 * kGroup ? Tile<Share>::group_bytes(strips, rows) : 0);
        launch(sum_short_repeats<Share>,
               {ceil_div(p.slices, tile_slices) * strips.count.value(), kThreads, shared_bytes}, stream,
               strips, strips.lanes<Share>(), p.slices, int(p.times), tile_slices,
               reinterpret_cast<typename Share::Float*>(p.out));
      });
}

template <class Share>
Streams plan_streams(int64_t slices, int64_t times, int64_t width, bool may_cut) {
  constexpr int64_t kShareBytes = Share::kColumns * sizeof(typename Share::Float);
  const int64_t shares = ceil_div(width, Share::kColumns);
  int64_t lanes = std::min({shares, kStreamBytes / kShareBytes, int64_t{kThreads}});
  while (lanes * kShareBytes >= 2 * kMinStripBytes && slices * ceil_div(shares, lanes) < kMinStreams &&
         (!may_cut || times * kMinStripBytes <= kMaxUncutRows * kThreads * kShareBytes)) {
    lanes = ceil_div(lanes, 2);
  }
  const int64_t strips = ceil_div(shares, lanes);
  lanes = ceil_div(shares, strips);
  const int64_t teams = kThreads / lanes;
  int64_t rows = std::max<int64_t>(times, 1);
  if (may_cut && times > kMaxUncutRows * teams) {
    const int64_t parts =
        std::max<int64_t>(kWantedStreams / (slices * strips), ceil_div(times, INT32_MAX / 2));
    rows = round_up(std::max(ceil_div(times, parts), kMinSumPart), kMinThreadRows * teams);
  }
  return {times,
          width,
          rows,
          Divisor<uint32_t>(lanes),
          Divisor<uint32_t>(strips),
          Divisor<uint32_t>(std::max<int64_t>(ceil_div(times, rows), 1))};
}

void sum_long(const RepeatSum& p, Stream stream) {
  const bool vectors = are_vectors(p.x, p.out, p.width * bytes_of(p.type));
  with_share(p.type, vectors, p.width, [&]<class Share>(std::type_identity<Share>) {
    using Float = typename Share::Float;
    using Sum = Accumulator<Float>;
    const Streams first = plan_streams<Share>(p.slices, p.times, p.width, p.times > kMaxUncutSum);
    const int64_t parts = first.parts.value();
    Sum* partials = parts > 1 ? Workspace(p.partials).take<Sum>(p.slices * parts * p.width) : nullptr;
    Float* out = reinterpret_cast<Float*>(p.out);
    launch(sum_long_repeats<Share, Float>, {p.slices * parts * first.strips.value(), kThreads}, stream, first,
           reinterpret_cast<const Float*>(p.x), partials, out);
    if (!partials) return;
    using Partial = OneColumn<Sum>;
    const Streams second = plan_streams<Partial>(p.slices, parts, p.width, false);
    launch(sum_long_repeats<Partial, Float>, {p.slices * second.strips.value(), kThreads}, stream, second,
           partials, nullptr, out);
  });
}

}  // namespace
}  // namespace sum

void run(const RepeatSum& p, Stream stream) {
  using namespace sum;
  const int64_t strip_bytes = std::min(p.width * bytes_of(p.type), 2 * kLineBytes);
  if (take_path("repeat_sum.tiles", p.times * strip_bytes <= kMaxTileBytes)) return sum_short(p, stream);
  take_path("repeat_sum.streams");
  sum_long(p, stream);
}

}  // namespace gatherops
