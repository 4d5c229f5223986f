// reorder of wide rows: a parallel assignment through registers, one strip of columns at a time.
//
// A tile is the same columns of all the beams of an entry that move. Each of those beams has a team of
// threads; the teams load from the parents, wait at a barrier, and store. No other tile has these columns, so
// any permutation is right in place. The fewer beams move, the wider a tile is.
//
// What changes is written once. A parent is read once from memory, and again from the cache for each further
// child. How much moves is known only on the device, so the grid is what the GPU holds at once. Every block
// reads the moves of a group of entries, and from them finds the entry that it serves: each gets blocks in
// proportion to its work. It is chosen for entries that are few and large.
#include "engines/scan/cuda/block_scan.cuh"
#include "ops/reorder/cuda/kernels.cuh"
#include "ops/reorder/plan.h"

namespace gatherops {
namespace {

constexpr int kMaxThreads = Reorder::kMaxBeams;
template <class Word>
constexpr int kItems = std::min<int>(16, 4 * kVectorBytes / sizeof(Word));

struct alignas(16) BeamMove {
  int32_t beam;
  Move move;
};

// How many of an entry's beams move, and the positions within which they all do.
struct Extent {
  int32_t count, start, stop;
};

// A group is up to a warp's worth of neighbouring entries, whose beams together fit a block.
struct Groups {
  uint32_t entries;
  Divisor<uint32_t> blocks, beams, sources;
};

// A block takes every `blocks`-th tile of the group's entry number `entry`, beginning with `turn`.
struct Share {
  int entry;
  uint32_t turn, blocks;
};

// The exponent of the least power of two that is at least `count`.
__device__ int bits_for(int64_t count) { return 64 - __clzll(count - 1); }

// How far `bound` lies after `origin`, for comparing with offsets inside a tile.
__device__ int distance(int64_t origin, int64_t bound) { return clamp(bound - origin, 0, INT32_MAX); }

// Lane i has the extent of entry i. Each entry that moves gets one block, and its part of the others. A block
// that is left over gets the entry -1.
__device__ Share share_of(uint32_t block, uint32_t blocks, Extent extent) {
  const uint64_t work = extent.count ? uint64_t(extent.stop - extent.start) << bits_for(extent.count) : 0;
  const uint32_t moving = __ballot_sync(kAllLanes, work > 0), spare = blocks - __popc(moving);
  const float through = warp_scan(work), total = fmaxf(__shfl_sync(kAllLanes, through, kWarp - 1), 1);
  const uint32_t end = __popc(moving << (kWarp - 1 - threadIdx.x % kWarp)) +
                       min(spare, __float2uint_rn(through * __fdividef(spare, total)));
  const int entry = __ffs(__ballot_sync(kAllLanes, block < end)) - 1;
  const uint32_t begin = entry > 0 ? __shfl_sync(kAllLanes, end, entry - 1) : 0;
  return {entry, block - begin, __shfl_sync(kAllLanes, end, max(entry, 0)) - begin};
}

// `first_beam` is the offset of the entry in each plane.
template <class Word>
__device__ void move_tiles(const Reorder& p, int64_t first_beam, const BeamMove* moves, Extent extent,
                           Share share) {
  constexpr int kBytes = sizeof(Word);
  const int team_bits = bits_for(blockDim.x) - bits_for(extent.count), team = threadIdx.x >> team_bits;
  const int member = threadIdx.x - (team << team_bits);
  const BeamMove own = team < extent.count ? moves[team] : BeamMove{};
  const Region all = p.region(extent.start, extent.stop), changed = p.region(own.move.start, own.move.stop);

  // A thread's items lie along a wide slice. Of narrow slices a team covers several, and each item others.
  // Words are aligned, so a range of bytes may begin or end inside one.
  const int64_t first_word = all.first_byte / kBytes, words = ceil_div(all.last_byte, kBytes) - first_word;
  const bool is_wide = words > 1 << team_bits;
  const int word_bits = min(team_bits, bits_for(words));
  const int byte_step = is_wide ? kBytes << team_bits : 0,
            slice_step = is_wide ? 0 : 1 << (team_bits - word_bits);
  const int64_t step = byte_step + slice_step * p.slice_stride();

  // A plane's tiles are its bands of slices times its strips.
  const int band_bits = is_wide ? 0 : team_bits - word_bits + bits_for(kItems<Word>);
  const uint64_t strips = ((words - 1) >> team_bits) / kItems<Word> + 1;
  const uint64_t plane_tiles = (((all.last_slice - all.first_slice - 1) >> band_bits) + 1) * strips;

  for (uint64_t tile = share.turn; tile < plane_tiles * p.planes(); tile += share.blocks) {
    const uint64_t plane = tile < plane_tiles ? 0 : tile / plane_tiles, within = tile - plane * plane_tiles;
    const uint64_t band = within < strips ? 0 : within / strips, strip = within - band * strips;
    const int64_t slice = all.first_slice + (band << band_bits) + (member >> word_bits);
    const int64_t byte =
        (first_word + (member & ((1 << word_bits) - 1))) * kBytes + strip * byte_step * kItems<Word>;
    const int slices_begin = distance(slice, changed.first_slice),
              slices_end = distance(slice, changed.last_slice);
    const int bytes_begin = distance(byte, changed.first_byte), bytes_end = distance(byte, changed.last_byte);
    const auto changes = [&](int i) {
      return slices_begin <= i * slice_step && i * slice_step < slices_end &&
             bytes_begin < i * byte_step + kBytes && i * byte_step < bytes_end;
    };

    Word items[kItems<Word>];
    std::byte* at =
        p.plane(plane) + first_beam + own.move.parent * p.beam_stride() + slice * p.slice_stride() + byte;
#pragma unroll
    for (int i = 0; i < kItems<Word>; ++i, at += step) {
      if (changes(i)) items[i] = *reinterpret_cast<const Word*>(at);
    }
    __syncthreads();
    at += (own.beam - own.move.parent) * p.beam_stride();
#pragma unroll
    for (int i = kItems<Word> - 1; i >= 0; --i) {
      at -= step;
      if (changes(i)) store(at, items[i], bytes_begin - i * byte_step, bytes_end - i * byte_step);
    }
  }
}

template <class Word>
__global__ void __launch_bounds__(kMaxThreads)
    strips_kernel(const __grid_constant__ Reorder p, const __grid_constant__ Groups groups) {
  extern __shared__ BeamMove moves[];  // [entries of the group, beams]
  __shared__ Extent extents[kWarp];

  const uint32_t first_entry = groups.blocks.quotient(blockIdx.x) * groups.entries;
  const uint32_t listed = groups.beams.quotient(threadIdx.x), entry = first_entry + listed;
  const int32_t beam = groups.beams.remainder(threadIdx.x);
  const Move move = listed < groups.entries && entry < p.entries()
                        ? p.move(groups.sources.quotient(entry), groups.sources.remainder(entry), beam)
                        : Move{};
  if (threadIdx.x < kWarp) extents[threadIdx.x] = {0, p.positions, 0};
  __syncthreads();
  if (!move.is_empty()) {
    Extent& extent = extents[listed];
    moves[listed * p.beams + atomicAdd(&extent.count, 1)] = {beam, move};
    atomicMin(&extent.start, move.start);
    atomicMax(&extent.stop, move.stop);
  }
  __syncthreads();

  const Share share =
      share_of(groups.blocks.remainder(blockIdx.x), groups.blocks.value(), extents[threadIdx.x % kWarp]);
  if (share.entry < 0) return;
  const uint32_t served = first_entry + share.entry;
  const int64_t first_beam = p.first_beam(groups.sources.quotient(served), groups.sources.remainder(served));
  move_tiles<Word>(p, first_beam, moves + share.entry * p.beams, extents[share.entry], share);
}

template <class Word>
void launch_strips(const Reorder& p, Stream stream) {
  const auto [threads, groups, entries, blocks] =
      StripsPlan(p, sizeof(Word), kItems<Word>, multiprocessors());
  using By = Divisor<uint32_t>;
  launch(strips_kernel<Word>, {groups * blocks, threads, entries * p.beams * int64_t{sizeof(BeamMove)}},
         stream, p, Groups{uint32_t(entries), By(blocks), By(p.beams), By(p.sources)});
}

}  // namespace

void reorder_by_strips(const Reorder& p, int word_bytes, Stream stream) {
  with_items<1, 2, 4, 8, 16>(word_bytes, [&](auto bytes) { launch_strips<WordOf<bytes>>(p, stream); });
}

}  // namespace gatherops
