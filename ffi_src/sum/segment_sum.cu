// The gradient of a ragged repeat. Positions are cut into equal tiles whatever the counts are, and a tile
// writes the segments that end in it. Where those are too many, as in a run of zeros, helper blocks take
// over.
#include "common/paths.h"
#include "repeat/problem.h"
#include "repeat/scan.cuh"
#include "sum/cuts.cuh"
#include "sum/tile.cuh"

namespace gatherops {
namespace sum {
namespace {

// A tile also loads this fraction of the tile before it, so that short segments are never cut.
constexpr int kOverlapFraction = 16;

// Up to this many counts, every block scans them for itself.
constexpr int kMaxScannedInBlock = 1024;

// The bounds of this many segments are in shared memory at a time.
constexpr int kRound = 1024;

// Up to this size, a second launch costs more than narrow strips do.
constexpr int64_t kMaxOneLaunchBytes = 4 << 20;

// Narrower rows pay too little towards the record of a cut (see partial_sum_bytes), so they get fewer cuts.
constexpr int64_t kMinRecordColumns = sizeof(Cut) / 2, kMinNarrowRows = 3 * kMinSumPart;

// From this many entries on, those of up to this size are too small for a block each.
constexpr int64_t kMinSmallEntries = 2048, kMaxSmallEntryBytes = 4096;

struct Plan {
  Strips strips;
  Divisor<uint64_t> tile_rows;
  int tiles;  // of an entry
  int overlap;
  Divisor<uint64_t> quota;  // helper k may take the segments from k * quota on, and takes at most that many
  Divisor<uint32_t> jobs;   // of an entry: its tiles, and then helpers 1, 2, ...
  Offsets offsets;          // null if blocks scan for themselves
  int scanned_bytes;
};

// The offsets of one entry's segments.
struct EntryOffsets {
  const Offsets& global;
  const uint32_t* scanned;
  int64_t row;

  __device__ int64_t operator()(int64_t i) const { return global.data ? global(row, i) : scanned[i]; }

  // The number of segments that end at or before `position`. A whole warp calls it.
  __device__ int64_t ended_by(int64_t position, int64_t segments) const {
    int64_t low = 0, high = segments;
    while (low < high) {
      const int64_t step = ceil_div(high - low, kWarp);
      const int64_t probe = min(low + (threadIdx.x % kWarp + 1) * step, high);
      const int passed = __popc(__ballot_sync(kAllLanes, (*this)(probe) <= position));
      low = min(low + passed * step, high);
      high = min(low + step - 1, high);
    }
    return low;
  }
};

struct Span {
  int64_t begin, end;
};

// The segments that end in a tile. The whole block calls it.
__device__ Span segments_of(int tile, const Plan& plan, const EntryOffsets& offsets, int64_t segments) {
  __shared__ int64_t found[2];
  if (const int side = threadIdx.x / kWarp; side < 2) {
    const int edge = tile + side;
    const int64_t ended = edge == 0            ? 0
                          : edge == plan.tiles ? segments
                                               : offsets.ended_by(edge * plan.tile_rows.value(), segments);
    if (threadIdx.x % kWarp == 0) found[side] = ended;
  }
  __syncthreads();
  return {found[0], found[1]};
}

template <class Share>
__global__ void __launch_bounds__(kThreads, kTilesPerProcessor)
    sum_segments(const __grid_constant__ SegmentSum p, const __grid_constant__ Plan plan,
                 Divisor<uint32_t> lanes, Cuts<Accumulator<typename Share::Float>> cuts) {
  using Float = typename Share::Float;
  extern __shared__ __align__(kVectorBytes) std::byte shared[];
  __shared__ uint16_t bounds[kRound + 1];
  const int strip = plan.strips.count.remainder(blockIdx.x),
            entry_job = plan.strips.count.quotient(blockIdx.x);
  const int entry = plan.jobs.quotient(entry_job), job = plan.jobs.remainder(entry_job);
  const bool is_helper = job >= plan.tiles;
  const int64_t segments = p.counts.segments, tile_rows = plan.tile_rows.value(), quota = plan.quota.value();
  const int64_t entry_row = p.x.map(entry) * p.counts.total;

  // `origin` is the position of the first row in shared memory.
  Tile<Share> tile(plan.strips, strip, lanes, shared + plan.scanned_bytes);
  int64_t origin = max(job * tile_rows - plan.overlap, int64_t{0});
  if (!is_helper) tile.load(entry_row + origin, min((job + 1) * tile_rows, p.counts.total) - origin);

  const EntryOffsets offsets{plan.offsets, reinterpret_cast<uint32_t*>(shared), p.counts.map(entry)};
  if (!plan.offsets.data) scan_row<kThreads>(p.counts, offsets.row, reinterpret_cast<uint32_t*>(shared));

  // A tile keeps the quota in which it begins and the next. A helper is needed if the one before it begins
  // in the same tile as it does.
  Span own;
  int64_t open_begin = 0;  // where the segment begins that goes on in the next tile
  bool has_head = false, has_tail = false;
  const int64_t cut_before = int64_t{entry} * (plan.tiles - 1) + job - 1;
  if (is_helper) {
    const auto tile_of = [&](int64_t i) {
      return plan.tile_rows.quotient(max(offsets(i + 1) - 1, int64_t{0}));
    };
    own.begin = (job - plan.tiles + 1) * quota;
    const int helped = tile_of(own.begin);
    if (helped != tile_of(own.begin - quota)) return;
    own.end = min(own.begin + quota, segments_of(helped, plan, offsets, segments).end);
    origin = offsets(own.begin);
    tile.load(entry_row + origin, offsets(own.end) - origin);
  } else {
    own = segments_of(job, plan, offsets, segments);
    const int64_t first_begin = offsets(own.begin);
    open_begin = offsets(own.end);
    has_head = own.begin < own.end && first_begin < origin;
    has_tail = own.end < segments && open_begin < (job + 1) * tile_rows - plan.overlap;
    own.end = min(own.end, int64_t(plan.quota.quotient(own.begin + quota - 1) + 1) * quota);
    if (job > 0 && strip == 0 && threadIdx.x == 0) {
      const int64_t crossed = has_head ? job - plan.tile_rows.quotient(first_begin + plan.overlap) : 0;
      cuts.records[cut_before] = {entry * segments + own.begin, crossed};
    }
  }

  // A segment that begins before the overlap was cut, and the tile before has summed the overlap for it.
  const auto row_of = [&](int64_t position) {
    return position < origin ? plan.overlap : int(position - origin);
  };
  const int tail_begin = row_of(open_begin), tail_end = (job + 1) * tile_rows - origin;
  bool has_groups = false;
  do {
    const int n = min(own.end - own.begin, int64_t{kRound});
    for (int i = threadIdx.x; i <= n; i += kThreads) bounds[i] = row_of(offsets(own.begin + i));
    tile.wait();
    __syncthreads();
    if (!has_groups) {
      bool any_long = has_tail && tile.is_long(tail_end - tail_begin);
      for (int i = threadIdx.x; i < n; i += kThreads) any_long |= tile.is_long(bounds[i + 1] - bounds[i]);
      has_groups = __syncthreads_or(any_long);
      if (has_groups) tile.add_up_groups();
    }
    const int64_t out_row = entry * segments + own.begin;
    tile.for_each_share(n + has_tail, [&](int i, const Share& share) {
      const auto sums = tile.sum(i < n ? bounds[i] : tail_begin, i < n ? bounds[i + 1] : tail_end, share);
      if (i == n || (i == 0 && has_head)) {
        sums.store(tile.part_of(cuts.partials, i == n ? cuts.before(cut_before + 1) : cuts.after(cut_before)),
                   share);
      } else {
        sums.store(tile.part_of(reinterpret_cast<Float*>(p.out), out_row + i), share);
      }
    });
    has_head = has_tail = false;
    own.begin += n;
    if (own.begin < own.end) __syncthreads();
  } while (own.begin < own.end);
}

// A thread for each float of the result.
template <class Float>
__global__ void __launch_bounds__(kThreads)
    sum_small_entries(const __grid_constant__ SegmentSum p, Offsets offsets, Divisor<uint64_t> width,
                      Divisor<uint64_t> segments) {
  constexpr int kInFlight = 8;
  using Column = OneColumn<Float>;
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x, out_row = width.quotient(index);
  const int64_t entry = segments.quotient(out_row), segment = segments.remainder(out_row);
  if (entry >= p.batch) return;
  const int64_t row = p.counts.map(entry);
  const int begin = offsets(row, segment), end = offsets(row, segment + 1), columns = p.width;
  const Float* x =
      reinterpret_cast<const Float*>(p.x.data) + (p.x.map(entry) * p.counts.total + begin) * columns;
  const Column share(width.remainder(index), columns, columns);
  Sums<Column> sums;
  sums.template add_each<kInFlight>(end - begin, [&](int i) { return share.load(x + i * columns); });
  sums.store(reinterpret_cast<Float*>(p.out) + out_row * columns, share);
}

Plan make_plan(const SegmentSum& p, Stream stream) {
  const int64_t total = p.counts.total, segments = p.counts.segments, row_bytes = p.width * bytes_of(p.type);
  const int64_t problem_bytes = p.batch * (total + segments) * row_bytes,
                tile_bytes = tile_bytes_for(problem_bytes);
  int64_t rows = std::max(tile_bytes / row_bytes, p.width < kMinRecordColumns ? kMinNarrowRows : kMinSumPart);
  const bool is_small =
      problem_bytes <= kMaxOneLaunchBytes && total * std::min(row_bytes, kMinStripBytes) <= kMaxTileBytes;
  if (total <= std::max(rows, kMaxUncutSum) || is_small) rows = std::max<int64_t>(total, 1);
  const int64_t tiles = std::max<int64_t>(ceil_div(total, rows), 1);

  const Strips strips(p.x.data, (p.x.map(p.batch - 1) + 1) * total, row_bytes, p.out,
                      tile_bytes / std::max(rows, std::min(segments, kMinSumPart)));

  // The longer the segments are on average, the less likely is a helper to be needed, so there are fewer.
  const int64_t quota = std::max<int64_t>(tile_bytes / strips.bytes, 1) * clamp(total / segments, 1, 4);
  const bool in_block = take_path("segment_sum.scan_in_block",
                                  segments <= kMaxScannedInBlock && !Counts::has_wide_offsets(total));
  if (!in_block) take_path("segment_sum.scan_first");
  return {.strips = strips,
          .tile_rows = Divisor<uint64_t>(rows),
          .tiles = int(tiles),
          .overlap = tiles > 1 ? int(rows / kOverlapFraction) : 0,
          .quota = Divisor<uint64_t>(quota),
          .jobs = Divisor<uint32_t>(tiles + (segments - 1) / quota),
          .offsets = in_block ? Offsets{} : scan_counts(p.counts, stream),
          .scanned_bytes = in_block ? int(round_up((segments + 1) * sizeof(uint32_t), kVectorBytes)) : 0};
}

void sum_in_tiles(const SegmentSum& p, Stream stream) {
  const Plan plan = make_plan(p, stream);
  const Strips& strips = plan.strips;
  with_share(p.type, strips.vectors, strips.bytes / bytes_of(p.type),
             [&]<class Share>(std::type_identity<Share>) {
               using Float = typename Share::Float;
               Workspace scratch = p.partials;
               const int64_t count = p.batch * (plan.tiles - 1);
               const Cuts<Accumulator<Float>> cuts{count, scratch.take<Cut>(count),
                                                   scratch.take<Accumulator<Float>>(2 * count * p.width)};
               const int rows = plan.tile_rows.value() + plan.overlap;
               const int shared_bytes =
                   plan.scanned_bytes + strips.tile_bytes(rows) + Tile<Share>::group_bytes(strips, rows);
               launch(sum_segments<Share>,
                      {p.batch * plan.jobs.value() * strips.count.value(), kThreads, shared_bytes}, stream, p,
                      plan, strips.lanes<Share>(), cuts);
               join(cuts, p.width, reinterpret_cast<Float*>(p.out), stream);
             });
}

}  // namespace
}  // namespace sum

void run(const SegmentSum& p, Stream stream) {
  using namespace sum;
  const int64_t segments = p.counts.segments,
                entry_bytes = (p.counts.total + segments) * p.width * bytes_of(p.type);
  if (!take_path("segment_sum.small_entries",
                 p.batch >= kMinSmallEntries && entry_bytes <= kMaxSmallEntryBytes)) {
    return sum_in_tiles(p, stream);
  }
  const Offsets offsets = scan_counts(p.counts, stream);
  with_float(p.type, [&]<class Float>(std::type_identity<Float>) {
    launch(sum_small_entries<Float>, {ceil_div(p.batch * segments * p.width, kThreads), kThreads}, stream, p,
           offsets, Divisor<uint64_t>(p.width), Divisor<uint64_t>(segments));
  });
}

}  // namespace gatherops
