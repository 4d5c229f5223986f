// Segmented reduction with carry fix-up. A block loads one tile (partition.cuh), writes the segments that lie
// in it, and leaves partial sums of those that cross its borders to the fix-up (carries.cuh). The input is
// read once, and its halos twice; the result is written once. All but tiny entries take this path.
#include <optional>

#include "engines/sum/cuda/carries.cuh"
#include "engines/sum/cuda/tile.cuh"

namespace gatherops::sum {
namespace {

struct Plan : Partition {
  Carries carries;
  Offsets offsets;  // null if blocks scan for themselves
};

// A block writes `count` segments from `first` on. Its head is the rest of a segment that began in an earlier
// tile, and its tail is the beginning of one that ends in a later tile. Both become partial sums.
struct BlockSegments {
  int64_t first;
  int count;        // with the head and without the tail
  uint32_t origin;  // the low word of the position of the first slice that is loaded
  bool has_head, has_tail;
  int tail_begin, slices;
};

template <class Columns, class Float = typename Columns::Float>
__device__ void write_segments(const BlockSegments& own, const Tile<Columns>& tile, const Plan& plan,
                               RowOffsets offsets, uint32_t* window, Float* out, int64_t out_slice,
                               int64_t border_before) {
  const uint32_t* bounds = plan.offsets.data ? window : window + own.first;
  bool has_chunks = false;
  for (int done = 0;; __syncthreads()) {
    const int n = min(own.count - done, plan.window);
    if (plan.offsets.data) {
#pragma unroll 1
      for (int i = threadIdx.x; i <= n; i += kThreads) {
        __pipeline_memcpy_async(window + i, offsets.low_word(own.first + done + i), sizeof(uint32_t));
      }
    }
    wait_for_async_copies();

    // A head begins after the halo, which the tile before has summed as part of its tail.
    const bool has_head = done == 0 && own.has_head, has_tail = done == 0 && own.has_tail;
    const int head_end = has_head ? bounds[1] - own.origin : plan.tiles.halo;
    if (!has_chunks) {
      bool any_long =
          is_long(head_end - plan.tiles.halo) || (has_tail && is_long(own.slices - own.tail_begin));
#pragma unroll 1
      for (int i = threadIdx.x + has_head; i < n; i += kThreads)
        any_long |= is_long(bounds[i + 1] - bounds[i]);
      has_chunks = __syncthreads_or(any_long);
      if (has_chunks) tile.sum_chunks();
    }
    tile.write_slices(out, out_slice + done, has_head, n, [&](int i, const auto& column) {
      return tile.sum(bounds[i] - own.origin, bounds[i + 1] - own.origin, column);
    });
    if (has_head || has_tail) {
      // These go to the last teams, which have had the fewest segments.
      auto* partials = static_cast<Accumulator<Float>*>(plan.carries.partials);
      tile.for_each_column([&](int team, const auto& column) {
#pragma unroll 1
        for (int is_tail = tile.num_teams() - 1 - team; is_tail < 2; is_tail += tile.num_teams()) {
          if (!(is_tail ? has_tail : has_head)) continue;
          const int64_t slice = is_tail ? partial_before(border_before + 1) : partial_after(border_before);
          tile.sum(is_tail ? own.tail_begin : plan.tiles.halo, is_tail ? own.slices : head_end, column)
              .store(tile.place_in(partials, slice, column), column.own);
        }
      });
    }
    if ((done += n) == own.count) return;
  }
}

template <class Columns>
__global__ void __launch_bounds__(kThreads, resident_blocks(kThreads, kTilesPerProcessor))
    sum_segments(const __grid_constant__ SegmentSum p, const __grid_constant__ Plan plan, Teams teams) {
  extern __shared__ __align__(kTileAlignment) std::byte shared[];
  uint32_t* window = reinterpret_cast<uint32_t*>(shared);
  const int strip = plan.strips.count.remainder(blockIdx.x), block = plan.strips.count.quotient(blockIdx.x);
  const int entry = plan.blocks.quotient(block), index = plan.blocks.remainder(block);
  const Tiles& tiles = plan.tiles;
  const int tile_slices = tiles.slices.value(), halo = index > 0 ? tiles.halo : 0;
  const int64_t segments = p.counts.segments, row = map_entry(p.counts.map, entry);
  const int64_t border_before = tiles.border_before(entry, index);
  const bool is_scanned = plan.offsets.data, is_overflow = index >= tiles.count;
  const RowOffsets offsets = is_scanned ? plan.offsets.of(row) : RowOffsets{window, false};

  // The segments that end in a tile are those from its border to the next tile's.
  const auto border_of = [&](int tile) -> Border {
    if (tile == 0 || tile == tiles.count) return {tile == 0 ? 0 : segments, 0};
    return is_scanned ? plan.carries.borders[tiles.border_before(entry, tile)]
                      : border_at(offsets, int64_t{tile} * tile_slices, segments);
  };
  Tile<Columns> tile(plan.strips, teams, strip);
  const auto load = [&](int64_t origin, int slices) {
    const int32_t* listed = p.order ? p.order + (row * p.counts.total + origin) : nullptr;
    tile.load(shared + plan.window_bytes, map_entry(p.x.map, entry) * p.counts.total + (listed ? 0 : origin),
              slices, listed);
  };

  BlockSegments own{};
  Border left, right;
  const int64_t origin = int64_t{index} * tile_slices - halo;
  if (!is_overflow) {
    // The borders are loaded first, so that they do not queue behind the tile.
    if (is_scanned) left = border_of(index), right = border_of(index + 1);
    own.slices = min(int64_t{tile_slices + halo}, p.counts.total - origin);
    load(origin, own.slices);
  }
  if (!is_scanned)
    scan_in_block<kThreads, uint32_t>(p.counts, row * segments, segments, p.counts.total, window);

  if (!is_overflow) {
    if (!is_scanned) {
      left = border_of(index), right = border_of(index + 1);
      if (threadIdx.x == 0 && index > 0 && strip == 0) plan.carries.borders[border_before] = left;
    }
    own.first = left.segment;
    own.count = min(right.segment - left.segment, plan.range + (-left.segment & (plan.range - 1)));
    own.origin = origin;
    own.has_head = own.count > 0 && left.begin < origin;
    own.has_tail = right.segment < segments && right.begin < origin + own.slices - tiles.halo;
    own.tail_begin = right.begin < origin ? halo : right.begin - origin;
  } else {
    // This block is needed only if the first segments of its range and of the one before end in the same
    // tile.
    const auto tile_of = [&](int64_t end) { return int(tiles.slices.quotient(max(end - 1, int64_t{0}))); };
    own.first = int64_t{index - tiles.count + 1} * plan.range;
    own.count = min(segments - own.first, int64_t{plan.range});
    const int64_t begin = offsets(own.first);
    int64_t end = offsets(own.first + own.count);
    const int full_tile = tile_of(offsets(own.first + 1));
    if (full_tile != tile_of(offsets(own.first - plan.range + 1))) return;
    if (full_tile != tile_of(end)) {
      right = border_of(full_tile + 1);
      own.count = right.segment - own.first;
      end = right.begin;
    }
    own.origin = begin;
    load(begin, end - begin);
  }
  write_segments(own, tile, plan, offsets, window, reinterpret_cast<typename Columns::Float*>(p.out),
                 entry * segments + own.first, border_before);
}

// Returns nothing if the scratch is too small.
std::optional<Plan> plan_for(const SegmentSum& p) {
  const Partition parts = partition(p);
  const auto carve = [&](Workspace& w) {
    return Carries(w, p.batch * (parts.tiles.count - 1), p.width, p.type);
  };
  Workspace scratch = p.partials;
  return scratch.fits(carve) ? std::optional(Plan{parts, carve(scratch)}) : std::nullopt;
}

}  // namespace

BorderTable borders_of(const SegmentSum& p) {
  const std::optional<Plan> plan = plan_for(p);
  if (!plan) return {};
  return {plan->carries.borders, plan->tiles.count - 1, int64_t(plan->tiles.slices.value())};
}

bool try_tiles(const SegmentSum& p, Stream stream) {
  const std::optional<Plan> planned = plan_for(p);
  if (!take_path("segment_sum.tiles", planned.has_value())) return false;
  Plan plan = *planned;
  const Tiles& tiles = plan.tiles;
  const Strips& strips = plan.strips;
  const int64_t borders = plan.carries.count;
  if (!plan.scans_in_block) {
    note_path("segment_sum.scan_first");
    plan.offsets = offsets_of(p.counts, stream);
    const Grid grid{ceil_div(borders * kWarp, kThreads), kThreads};
    if (borders > 0 && !p.has_borders)
      launch(search_borders, grid, stream, p, tiles, plan.offsets, plan.carries.borders);
  }
  with_columns(p.type, strips.vectors, strips.columns, [&]<class Columns>(std::type_identity<Columns>) {
    const int slices = tiles.slices.value() + tiles.halo;
    const Grid grid{
        p.batch * plan.blocks.value() * strips.count.value(), kThreads,
        plan.window_bytes + strips.tile_bytes(slices) + Tile<Columns>::chunk_bytes(strips, slices)};
    launch(sum_segments<Columns>, grid, stream, p, plan, Tile<Columns>::teams(strips));
    if (borders > 0) fix_up<typename Columns::Float, Columns::kPacked>(p, tiles, plan.carries, stream);
  });
  return true;
}

}  // namespace gatherops::sum
