// The gradient of a repeat with one count: a segmented reduction with segments of one length. Every kernel
// reads the input once.
//   direct   A thread or a few lanes sum from global memory. For inputs too small to overlap tiles.
//   tiles    A block sums whole segments in shared memory. For segments that fit a tile.
//   streams  A block sums a strip of one segment. If that makes too few blocks it is a two-pass reduction:
//            blocks write partial sums of parts of the segment, and the direct kernel adds those.
#include "base/paths.h"
#include "engines/sum/cuda/tile.cuh"
#include "ops/repeat/plan.h"
#include "ops/repeat/problem.h"

namespace gatherops {
namespace sum {
namespace {

using namespace repeating;

constexpr int kStreamBlocks = 4;    // on one multiprocessor
constexpr int kSegmentsAtOnce = 4;  // for a thread that sums a few single floats

// Sums of a few single floats, whose cost is mostly finding them unless a thread takes several together.
template <class Float>
__device__ void sum_few_floats(const Tile<OneColumn<Float>>& tile, const Strips& strips, int segments,
                               int times, Float* out, int64_t first_segment) {
  // With an even count neighbours would meet in one bank, so they take their slices in different orders.
  const int order = threadIdx.x % kWarp * (times & -times) / kWarp, teams = tile.num_teams();
  tile.for_each_column([&](int team, const auto& column) {
    Float* to = tile.place_in(out, first_segment + team, column);
    const int step = teams * strips.width;
#pragma unroll 1
    for (int i = team; i < segments; i += kSegmentsAtOnce * teams) {
      Sums<OneColumn<Float>> sums[kSegmentsAtOnce];
      int begins[kSegmentsAtOnce];
#pragma unroll
      for (int k = 0; k < kSegmentsAtOnce; ++k) {
        begins[k] = min(i + k * teams, segments - 1) * (times * strips.pitch);
      }
#pragma unroll 1
      for (int j = 0; j < times; ++j) {
#pragma unroll
        for (int k = 0; k < kSegmentsAtOnce; ++k) {
          sums[k].add(column.at(begins[k] + (j ^ order) * strips.pitch));
        }
      }
#pragma unroll
      for (int k = 0; k < kSegmentsAtOnce; ++k, to += step) {
        if (i + k * teams < segments) sums[k].store(to, column.own);
      }
    }
  });
}

template <class Columns>
__global__ void __launch_bounds__(kThreads, resident_blocks(kThreads, kTilesPerProcessor))
    sum_short_repeats(const __grid_constant__ Strips strips, Teams teams, int64_t segments, int times,
                      int tile_segments, typename Columns::Float* out) {
  extern __shared__ __align__(kTileAlignment) std::byte shared[];
  const int64_t first = int64_t{strips.count.quotient(blockIdx.x)} * tile_segments;
  const int n = min(segments - first, int64_t{tile_segments});
  Tile<Columns> tile(strips, teams, strips.count.remainder(blockIdx.x));
  tile.load(shared, first * times, n * times);
  wait_for_async_copies();
  if (is_long(times)) {
    tile.sum_chunks();
  } else if constexpr (Columns::kCount == 1) {
    if (strips.count.value() == 1) return sum_few_floats(tile, strips, n, times, out, first);
  }
  tile.write_slices(out, first, 0, n,
                    [&](int i, const auto& column) { return tile.sum(i * times, (i + 1) * times, column); });
}

// A team of `lanes` takes a few columns of the flattened result. Each lane sums every `lanes`-th slice.
template <class Columns, class Out>
__global__ void __launch_bounds__(kThreads)
    sum_directly(const typename Columns::Float* __restrict__ x, Out* out, int size, Divisor<uint32_t> width,
                 int times, int log_lanes) {
  constexpr int kInFlight = Columns::kPacked ? 4 : 16;
  const int lanes = 1 << log_lanes, lane = threadIdx.x & (lanes - 1), step = lanes * width.value();
  const int wanted = ((blockIdx.x * blockDim.x + threadIdx.x) >> log_lanes) * Columns::kCount;
  const int result = min(wanted, size - Columns::kCount);
  const int begin = result + (width.quotient(result) * (times - 1) + lane) * width.value();
  const Columns own(0, Columns::kCount);
  Sums<Columns> sums;
#pragma unroll 1
  for (int slices = (times - lane + lanes - 1) >> log_lanes; slices > 0;
       slices -= kInFlight, x += kInFlight * step) {
    decltype(own.load(x)) loaded[kInFlight];
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      if (j < slices) loaded[j] = own.load(x + (begin + j * step));
    }
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      if (j < slices) sums.add(loaded[j]);
    }
  }
  sums.add_across_lanes(lanes);
  if (lane == 0 && wanted < size) sums.store(out + wanted, own);
}

// Sums of a few single floats cost mostly instructions, so their count is compiled in.
template <class Float, int kTimes>
__global__ void __launch_bounds__(kThreads)
    sum_few_directly(const Float* __restrict__ x, Float* out, int size, Divisor<uint32_t> width) {
  using Columns = OneColumn<Float>;
  const Columns own(0, 1);
  const int first = blockIdx.x * kSegmentsAtOnce * kThreads + threadIdx.x;
  constexpr int kSegmentBytes = kTimes * sizeof(Float),
                kWordBytes = std::min(kSegmentBytes & -kSegmentBytes, int{kVectorBytes});
  struct alignas(kWordBytes) Segment {
    decltype(own.load(x)) at[kTimes];
  };
  const auto sum_loaded = [&](auto load) {
    Segment loaded[kSegmentsAtOnce];
#pragma unroll
    for (int k = 0; k < kSegmentsAtOnce; ++k) loaded[k] = load(min(first + k * kThreads, size - 1));
#pragma unroll
    for (int k = 0; k < kSegmentsAtOnce; ++k) {
      Sums<Columns> sums;
#pragma unroll
      for (int j = 0; j < kTimes; ++j) sums.add(loaded[k].at[j]);
      if (first + k * kThreads < size) sums.store(out + (first + k * kThreads), own);
    }
  };
  if (kWordBytes > sizeof(Float) && width.value() == 1 && address_of(x) % kWordBytes == 0) {
    return sum_loaded([&](unsigned result) { return reinterpret_cast<const Segment*>(x)[result]; });
  }
  sum_loaded([&](unsigned result) {
    const unsigned begin = result + width.quotient(result) * ((kTimes - 1) * width.value());
    Segment segment;
#pragma unroll
    for (int j = 0; j < kTimes; ++j) segment.at[j] = own.load(x + (begin + j * width.value()));
    return segment;
  });
}

struct Streams {
  int64_t times, width, part_slices;
  int columns;  // of a strip
  Teams teams;
  Divisor<uint32_t> strips, parts;
};

// Sums x [segments, times, width] to [segments, parts, width]: into `partials` if there are several parts.
template <class Columns, class Float = typename Columns::Float>
__global__ void __launch_bounds__(kThreads, kStreamBlocks)
    sum_long_repeats(Streams s, const Float* __restrict__ x, Accumulator<Float>* partials, Float* out) {
  constexpr int kInFlight = Columns::kPacked ? 8 : 16 / Columns::kCount;
  const int teams = s.teams.count, team = s.teams.team();
  const int64_t out_slice = s.strips.quotient(blockIdx.x),
                first = s.parts.remainder(out_slice) * s.part_slices;
  const int64_t strip_begin = int64_t{s.strips.remainder(blockIdx.x)} * s.columns;
  const Columns own(s.teams.lane(), min(int64_t{s.columns}, s.width - strip_begin));
  const int64_t column = strip_begin + own.first;
  const unsigned slices = min(s.part_slices, s.times - first);
  Sums<Columns> sums;
  if (team < teams && !own.is_empty()) {
    sums.template add_slices<kInFlight>(
        x + (s.parts.quotient(out_slice) * s.times + first + team) * s.width + column, teams * s.width,
        (slices + (teams - 1 - team)) / teams, own);
  }
  sums.add_across_teams(teams, s.teams.lanes.value());
  if (team > 0 || own.is_empty()) return;
  if (partials) return sums.store(partials + out_slice * s.width + column, own);
  sums.store(out + out_slice * s.width + column, own);
}

template <class Columns, class Out>
void launch_direct(const typename Columns::Float* x, Out* out, int size, int width, int times, int threads,
                   Stream stream) {
  const int log_lanes = std::bit_width<uint32_t>(clamp(times / kMaxFewTimes, 1, kWarp)) - 1;
  launch(sum_directly<Columns, Out>, {ceil_div(size, (threads >> log_lanes) * Columns::kCount), threads},
         stream, x, out, size, Divisor<uint32_t>(width), times, log_lanes);
}

void sum_direct(const RepeatSum& p, Stream stream) {
  const int size = p.slices * p.width;
  with_float(p.type, [&]<class Float>(std::type_identity<Float>) {
    const Float* x = reinterpret_cast<const Float*>(p.x);
    Float* out = reinterpret_cast<Float*>(p.out);
    if (are_vectors(x, out, p.width * sizeof(Float))) {
      launch_direct<VectorColumns<Float>>(x, out, size, p.width, p.times, kThreads, stream);
    } else if (p.times == 0 || p.times > kMaxFewTimes) {
      launch_direct<OneColumn<Float>>(x, out, size, p.width, p.times, kThreads, stream);
    } else {
      static_assert(kMaxFewTimes == 8);
      with_items<1, 2, 3, 4, 5, 6, 7, 8>(p.times, [&]<int kTimes>(std::integral_constant<int, kTimes>) {
        launch(sum_few_directly<Float, kTimes>, {ceil_div(size, kSegmentsAtOnce * kThreads), kThreads},
               stream, x, out, size, Divisor<uint32_t>(p.width));
      });
    }
  });
}

void sum_short(const RepeatSum& p, Stream stream) {
  const int64_t times = std::max<int64_t>(p.times, 1);
  const int64_t tile_bytes = tile_bytes_for(p.slices * times * p.width * bytes_of(p.type));
  const Strips strips(p.x, p.slices * p.times, p.type, p.width, p.out, tile_bytes / times);
  const int tile_segments = clamp(tile_bytes / (times * strips.bytes), 1, p.slices),
            slices = tile_segments * times;
  with_columns(p.type, strips.vectors, strips.columns, [&]<class Columns>(std::type_identity<Columns>) {
    const int shared_bytes =
        strips.tile_bytes(slices) + (is_long(times) ? Tile<Columns>::chunk_bytes(strips, slices) : 0);
    launch(sum_short_repeats<Columns>,
           {ceil_div(p.slices, tile_segments) * strips.count.value(), kThreads, shared_bytes}, stream, strips,
           Tile<Columns>::teams(strips), p.slices, int(p.times), tile_segments,
           reinterpret_cast<typename Columns::Float*>(p.out));
  });
}

template <class Columns>
Streams plan_streams(const RepeatSum& p) {
  const int64_t segments = p.slices, times = p.times, width = p.width;
  constexpr int64_t kFloatBytes = sizeof(typename Columns::Float);
  constexpr int64_t kMinColumns = std::max<int64_t>(kSectorBytes / kFloatBytes, Columns::kCovered);
  const auto is_whole = [&](int64_t columns) {
    return times <= kMaxWholeSum ||
           times <= kMaxThreadSlices * Teams(Columns::lanes(std::min(columns, width))).count;
  };
  int64_t columns = kStreamBytes / kFloatBytes;
  while (columns > kMinColumns && segments * ceil_div(width, columns) < kMinStreams && is_whole(kMinColumns))
    columns /= 2;
  const int64_t strips = ceil_div(width, columns);
  columns = std::min(round_up(ceil_div(width, strips), kMinColumns), width);
  const Teams teams(Columns::lanes(columns));
  int64_t slices = std::max<int64_t>(times, 1);
  if (!is_whole(columns)) {
    const int64_t parts =
        std::max<int64_t>(kWantedStreams / (segments * strips), ceil_div(times, p.kMaxBlockTerms));
    slices = round_up(std::max(ceil_div(times, parts), kMinPartialSum), kMinThreadSlices * teams.count);
    const bool is_least = slices == kMinThreadSlices * teams.count;
    if (is_least && segments * strips * (times / slices) >= kMinStreams) slices *= 2;
    if (!p.partials.fits([&](Workspace& w) { p.carve(w, ceil_div(times, slices)); }))
      slices = p.kMaxBlockTerms;
  }
  return {times,
          width,
          slices,
          int(columns),
          teams,
          Divisor<uint32_t>(ceil_div(width, columns)),
          Divisor<uint32_t>(std::max<int64_t>(ceil_div(times, slices), 1))};
}

void sum_long(const RepeatSum& p, Stream stream) {
  const bool vectors = are_vectors(p.x, p.out, p.width * bytes_of(p.type));
  with_columns(p.type, vectors, p.width, [&]<class Columns>(std::type_identity<Columns>) {
    using Float = typename Columns::Float;
    using Sum = Accumulator<Float>;
    const Streams streams = plan_streams<Columns>(p);
    const int64_t parts = streams.parts.value();
    Workspace scratch = p.partials;
    Sum* partials = static_cast<Sum*>(p.carve(scratch, parts));
    Float* out = reinterpret_cast<Float*>(p.out);
    launch(sum_long_repeats<Columns>, {p.slices * parts * streams.strips.value(), kThreads}, stream, streams,
           reinterpret_cast<const Float*>(p.x), partials, out);
    if (!partials) return;
    // Teams read scattered sectors, so the blocks are single warps, to spread over many multiprocessors.
    launch_direct<OneColumn<Sum>>(partials, out, p.slices * p.width, p.width, parts, kWarp, stream);
  });
}

}  // namespace
}  // namespace sum

void run(const RepeatSum& p, Stream stream) {
  using namespace sum;
  const int64_t slice_bytes = p.width * bytes_of(p.type),
                strip_bytes = std::min(slice_bytes, kWideStripBytes);
  if (take_path("repeat_sum.direct", direct_sums_pay(p.slices, p.times, slice_bytes)))
    return sum_direct(p, stream);
  if (take_path("repeat_sum.tiles", p.times * strip_bytes <= kMaxTileBytes)) return sum_short(p, stream);
  note_path("repeat_sum.streams");
  sum_long(p, stream);
}

}  // namespace gatherops
