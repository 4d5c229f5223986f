// Scans contiguous rows in one pass, so each element is read once and written once. A block holds a tile in
// registers, which is either several whole rows or a part of a long one. The tiles of a long row pass their
// totals on by decoupled look-back (Merrill and Garland, 2016).
//
// CUB's scan would need an instance for each element type and direction, and keys to tell the rows apart.
#include <cuda/atomic>

#include "base/divisor.h"
#include "base/paths.h"
#include "engines/reduce/cuda/elements.cuh"
#include "ops/cumulative/cuda/kernels.h"

namespace gatherops::cumulative {
namespace {

using namespace reduce;

// Elements are numbered in the order of the scan, from `origin` on. That makes every multiple of kQuad the
// beginning of a vector, in a reverse scan too.
struct Tiling {
  int64_t origin, total;
  int64_t length;           // of a group: one long row, or the whole rows that share a tile
  Divisor<uint32_t> tiles;  // in a group
  Divisor<uint32_t> n;      // if a tile has whole rows
  uint64_t* statuses;       // null unless rows are long
};

// A tile's status is missing at first, then the total of the tile, and at last that of the row up to its end.
// Each 32 bits of a total are stored together with the state, so relaxed accesses are enough.
template <class Word>
class Statuses {
 public:
  enum State : uint32_t { kMissing, kOwnTotal, kRunningTotal };

  __device__ explicit Statuses(uint64_t* parts) : parts_(parts) {}

  __device__ void publish(State state, Word total) const {
    unrolled<kParts>([&](int i) {
      part(blockIdx.x, i)
          .store(uint64_t{state} << 32 | uint32_t(total >> 32 * i), cuda::memory_order_relaxed);
    });
  }

  // The total of the `earlier` tiles before this one, which have all started. A whole warp calls it.
  template <class Combine>
  __device__ Word look_back(int earlier, Combine combine) const {
    Word sum = 0;
    for (int distance = lane_index() + 1;; distance += kWarp) {
      Word total = 0;
      State state = distance > earlier ? kRunningTotal : kMissing;
      uint32_t running, needed;
      do {
        if (state == kMissing) state = read(blockIdx.x - distance, total);
        running = __ballot_sync(kAllLanes, state == kRunningTotal);
        needed = running ^ (running - 1);  // the lanes up to the first of those
      } while (__ballot_sync(kAllLanes, state == kMissing) & needed);
      if (needed >> lane_index() & 1) sum = combine(sum, total);
      if (running) return butterfly(sum, combine);
    }
  }

 private:
  static constexpr int kParts = sizeof(Word) / 4;

  __device__ auto part(int64_t tile, int i) const {
    return cuda::atomic_ref<uint64_t, cuda::thread_scope_device>(parts_[tile * kParts + i]);
  }

  __device__ State read(int64_t tile, Word& total) const {
    uint64_t seen[kParts];
    unrolled<kParts>([&](int i) { seen[i] = part(tile, i).load(cuda::memory_order_relaxed); });
    total = uint32_t(seen[0]) | seen[kParts - 1] << 32;
    return seen[0] >> 32 == seen[kParts - 1] >> 32 ? State(seen[0] >> 32) : kMissing;
  }

  uint64_t* parts_;
};

// Where rows begin in a tile. `depth` is how many elements of its row lie before a place, and `continuing`
// how many from that place on belong to a row that began before it.
struct WholeRows {
  Divisor<uint32_t> n;
  int begin;

  __device__ uint32_t depth(int place) const { return n.remainder(place - begin + kQuad * n.value()); }
  __device__ uint32_t next(uint32_t depth) const { return depth + 1 == n.value() ? 0 : depth + 1; }
  __device__ int continuing(int place) const { return depth(place) == 0 ? 0 : n.value() - depth(place); }
};

// The same for a part of a long row, in which the compiler drops all tests.
struct PartOfRow {
  static constexpr int kFar = 1 << 30;

  __device__ uint32_t depth(int) const { return kFar; }
  __device__ uint32_t next(uint32_t) const { return kFar; }
  __device__ int continuing(int) const { return kFar; }
};

// The inclusive scan of a total for each lane's kSpan elements, the last of which is at `depth` in its row.
template <int kSpan, class Word, class Combine>
__device__ __forceinline__ Word scan_lanes(Word total, uint32_t depth, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const Word below = __shfl_up_sync(kAllLanes, total, distance);
    if (distance <= min(lane_index(), depth / kSpan)) total = combine(below, total);
  }
  return total;
}

// Scans the words of a warp, and returns the last result.
template <int kQuads, class Word, class Rows, class Combine>
__device__ __forceinline__ Word scan_warp(Word (&words)[kQuads][kQuad], Rows rows, Combine combine) {
  Word carry = 0;
  unrolled<kQuads>([&](int q) {
    Word(&quad)[kQuad] = words[q];
    const int place = QuadPlaces<kQuads>::of(q), continued = rows.continuing(place);
    uint32_t depth = rows.depth(place);
    unrolled<kQuad - 1>([&](int i) {
      if ((depth = rows.next(depth)) > 0) quad[i + 1] = combine(quad[i], quad[i + 1]);
    });
    Word total = scan_lanes<kQuad>(quad[kQuad - 1], depth, combine);
    if (depth >= (lane_index() + 1) * kQuad) total = combine(carry, total);
    const Word below = __shfl_up_sync(kAllLanes, total, 1), before = lane_index() == 0 ? carry : below;
    unrolled<kQuad - 1>([&](int i) { quad[i] = i < continued ? combine(before, quad[i]) : quad[i]; });
    quad[kQuad - 1] = total;
    carry = __shfl_sync(kAllLanes, total, kWarp - 1);
  });
  return carry;
}

// Scans the words of a block. `earlier(total)` gets the tile's total in the first warp, and returns what
// comes before the tile.
template <int kQuads, class Word, class Rows, class Combine, class Earlier>
__device__ __forceinline__ void scan_block(Word (&words)[kQuads][kQuad], Rows rows, Combine combine,
                                           Earlier earlier) {
  using Places = QuadPlaces<kQuads>;
  __shared__ Word of_warps[kWarp];
  const int lane = lane_index(), warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;
  const Word own = scan_warp(words, rows, combine);
  if (lane == 0) of_warps[warp] = own;
  __syncthreads();
  if (warp == 0) {
    const uint32_t depth = rows.depth((lane + 1) * Places::kWarpSpan - 1);
    const Word through = scan_lanes<Places::kWarpSpan>(lane < warps ? of_warps[lane] : 0, depth, combine);
    const Word start = earlier(__shfl_sync(kAllLanes, through, warps - 1));
    const Word below = __shfl_up_sync(kAllLanes, through, 1);
    of_warps[lane] = lane == 0 ? start : combine(start, below);
  }
  __syncthreads();
  const Word before = of_warps[warp];
  const int continued = rows.continuing(warp * Places::kWarpSpan) - lane * kQuad;
  Places::each([&](int q, int i) {
    if (q * kWarpQuads + i < continued) words[q][i] = combine(before, words[q][i]);
  });
}

template <class Word, class Combine, bool kReverse>
__global__ void __launch_bounds__(kMaxThreads, resident_blocks(kMaxThreads, 2))
    scan_tiles(const __grid_constant__ Cumulative p, const __grid_constant__ Tiling tiling,
               const __grid_constant__ ReductionCodec<Word> codec) {
  constexpr int kQuads = kThreadBytes / kQuad / sizeof(Word);
  using Places = QuadPlaces<kQuads>;
  const Combine combine;
  const int size = blockDim.x * kQuads * kQuad, tile = tiling.tiles.remainder(blockIdx.x);
  const int64_t group = tiling.origin + tiling.tiles.quotient(blockIdx.x) * tiling.length;
  const int64_t first = (group & -kQuad) + int64_t{tile} * size, padded = tiling.origin + tiling.total;
  const Places places{int(clamp(group - first, 0, size)),
                      int(clamp(min(group + tiling.length, padded) - first, 0, size))};
  const int64_t offset = kReverse ? padded - 1 - first : first;

  Word words[kQuads][kQuad];
  with_element<Word>(p.type.bytes, [&]<class Element>(Element) {
    places.template load<kReverse>(reinterpret_cast<const Element*>(p.x) + offset, words);
  });
  codec.specialised(
      [&](auto own) { Places::each([&](int q, int i) { words[q][i] = own.encode(words[q][i]); }); });
  // Places behind the end reach no result, but those before the beginning would.
  unrolled<kMaxLead>([&](int i) { words[0][i] = Places::of(0, i) < places.begin ? 0 : words[0][i]; });

  if (tiling.statuses) {
    scan_block(words, PartOfRow{}, combine, [&](Word total) {
      const Statuses<Word> statuses(tiling.statuses);
      if (threadIdx.x == 0) statuses.publish(statuses.kOwnTotal, total);
      const Word earlier = statuses.look_back(tile, combine);
      if (threadIdx.x == 0) statuses.publish(statuses.kRunningTotal, combine(earlier, total));
      return earlier;
    });
  } else {
    scan_block(words, WholeRows{tiling.n, places.begin}, combine, [](Word) { return Word{0}; });
  }

  codec.specialised(
      [&](auto own) { Places::each([&](int q, int i) { words[q][i] = own.decode(words[q][i]); }); });
  with_element<Word>(p.out_bytes, [&]<class Element>(Element) {
    places.template store<kReverse>(reinterpret_cast<Element*>(p.out) + offset, words);
  });
}

}  // namespace

void scan_contiguous(const Cumulative& p, Stream stream) {
  const int bytes = word_bytes(p.out_bytes), items = kThreadBytes / bytes;
  const int64_t total = p.outer * p.n;
  const auto threads_for = [&](int64_t elements) { return round_up(ceil_div(elements, items), kWarp); };
  Tiling tiling{.origin = p.reverse ? -total & (kQuad - 1) : 0, .total = total, .length = p.n};
  int64_t threads, blocks;
  if (fits_a_block(p.n, bytes)) {
    note_path("cumulative.whole_rows");
    const int lead = p.n % kQuad ? kMaxLead : 0;
    const int64_t rows = clamp((kMinThreads * items - lead) / p.n, 1, p.outer);
    tiling.length = rows * p.n;
    tiling.n = Divisor<uint32_t>(p.n);
    threads = threads_for(tiling.length + lead), blocks = ceil_div(p.outer, rows);
  } else {
    note_path("cumulative.look_back");
    const int64_t most = clamp(threads_for(total / multiprocessors()), kMinThreads, kMaxLookBackThreads);
    const int64_t tiles = ceil_div(p.n + kMaxLead, most * items);
    threads = threads_for(ceil_div(p.n + kMaxLead, tiles)), blocks = p.outer * tiles;
    tiling.tiles = Divisor<uint32_t>(tiles);
    Workspace scratch = p.scratch;
    tiling.statuses = carve_statuses(scratch, blocks, bytes);
    check(cudaMemsetAsync(tiling.statuses, 0, p.scratch.bytes_left() - scratch.bytes_left(), stream));
  }
  with_reduction(p.reduction, p.out_bytes, [&]<class Word, class Combine>(Word, Combine) {
    launch(p.reverse ? scan_tiles<Word, Combine, true> : scan_tiles<Word, Combine, false>,
           {blocks, int(threads)}, stream, p, tiling, ReductionCodec<Word>(p.reduction, p.type));
  });
}

}  // namespace gatherops::cumulative
