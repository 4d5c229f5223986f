// A radix sort of many rows at once across the whole device: one kernel counts all digits, then one sweep per
// digit moves the keys. A tile learns where its keys go from notices that the earlier tiles of its row post.
//
// Sweeps alternate between a spare copy in scratch and the results, such that the last one writes the
// results. A sweep over a digit that all keys share does nothing.
#include "sort/long_rows.h"
#include "sort/radix_tile.cuh"

namespace gatherops {
namespace {

constexpr int kCountThreads = 512;
constexpr int kCountItems = 8;
constexpr int kCountBlocksPerMultiprocessor = 4;
constexpr int kLookBack = 8;  // notices that a thread reads at once

// A notice is zero until it is posted. Then it is the tile's count of a digit value plus one, and at last
// kSettled with the position in the row at which those keys end.
constexpr uint32_t kSettled = 1u << 31;

template <class Key>
struct RowHeader {
  uint32_t tickets[SweepLayout::kControlWords - 1];  // for each sweep, the tiles handed out
  uint32_t places;                                   // a bit for each digit in which keys differ
  uint32_t histograms[sizeof(Key)][kDigitValues];
};

template <class Key>
struct Sweeps {
  Sort p;
  KeyCodec<Key> codec;
  TileShape shape;
  uint32_t tiles;  // in a row
  RowHeader<Key>* headers;
  uint32_t* notices[2];  // [row][tile][digit value]; a sweep uses one and clears the other for the next
  Spare spare;
};

// A block's row. Where rows are interleaved, neighbouring blocks take neighbouring rows and share cache
// lines.
__device__ uint32_t row_of_block(uint32_t inner, uint32_t blocks_per_row) {
  return blockIdx.x / (inner * blocks_per_row) * inner + blockIdx.x % inner;
}

template <class Key>
__global__ void __launch_bounds__(kCountThreads) count_digits(Sweeps<Key> s, uint32_t blocks_per_row) {
  constexpr int kCounters = sizeof(Key) * kDigitValues;
  constexpr uint32_t kStep = kCountThreads * kCountItems;
  __shared__ uint32_t counters[kCounters];
  for (int i = threadIdx.x; i < kCounters; i += kCountThreads) counters[i] = 0;
  __syncthreads();

  const uint32_t n = s.p.n, row = row_of_block(s.p.inner, blocks_per_row);
  const uint32_t block = blockIdx.x / uint32_t(s.p.inner) % blocks_per_row;
  const InputRow<Key> x(s.p, row);
  const Key first_bits = x[0];
  KeyWord<Key> differences = 0;
  for (uint32_t first = block * kStep + threadIdx.x; first < n; first += blocks_per_row * kStep) {
    Key bits[kCountItems];
#pragma unroll
    for (int item = 0; item < kCountItems; ++item) bits[item] = x[min(first + item * kCountThreads, n - 1)];
#pragma unroll
    for (int item = 0; item < kCountItems; ++item) {
      if (first + item * kCountThreads >= n) break;
      const KeyWord<Key> key = s.codec.encode(bits[item]);
      differences |= key ^ s.codec.encode(first_bits);
      for (int place = 0; place < sizeof(Key); ++place)
        atomicAdd(&counters[place * kDigitValues + digit_at(key, place)], 1);
    }
  }

  __shared__ uint32_t warp_places[kCountThreads / kWarp];
  const uint32_t places = varying_places<Key>(differences);
  if (threadIdx.x % kWarp == 0) warp_places[threadIdx.x / kWarp] = places;
  __syncthreads();
  for (int i = threadIdx.x; i < kCounters; i += kCountThreads) {
    if (counters[i]) atomicAdd(&s.headers[row].histograms[i / kDigitValues][i % kDigitValues], counters[i]);
  }
  if (threadIdx.x == 0) {
    uint32_t block_places = 0;
    for (uint32_t in_warp : warp_places) block_places |= in_warp;
    atomicOr(&s.headers[row].places, block_places);
  }
}

__device__ void post(uint32_t* notice, uint32_t value) {
  __nv_atomic_store_n(notice, value, __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_DEVICE);
}
__device__ uint32_t peek(uint32_t* notice) {
  return __nv_atomic_load_n(notice, __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_DEVICE);
}

// Where a digit value's keys of the tiles before `tile` end. `notices` points at that value's notice of tile
// 0, which is posted settled. Tiles are handed out in order, so the ones waited for are running.
__device__ uint32_t look_back(uint32_t* notices, int tile) {
  uint32_t sum = 0;
  for (int nearest = tile - 1;;) {
    uint32_t seen[kLookBack];
#pragma unroll
    for (int i = 0; i < kLookBack; ++i) seen[i] = peek(notices + max(nearest - i, 0) * kDigitValues);
#pragma unroll
    for (int i = 0; i < kLookBack; ++i) {
      if (seen[i] == 0) break;
      if (seen[i] & kSettled) return sum + (seen[i] - kSettled);
      sum += seen[i] - 1;
      --nearest;
    }
  }
}

// With indices a tile holds encoded keys. Without, it holds the input's bits, which nothing could restore.
template <class Key, bool kIndexed>
__global__ void __launch_bounds__(TileShape::kMaxWarps* kWarp)
    sweep(const __grid_constant__ Sweeps<Key> s, int place) {
  __shared__ uint32_t ticket;
  __shared__ uint32_t run_shifts[kDigitValues];  // from a position in the tile to one in the row
  const Sort& p = s.p;
  const uint32_t row = row_of_block(place == 0 ? p.inner : 1, s.tiles);
  if (threadIdx.x == 0) ticket = atomicAdd(&s.headers[row].tickets[place], 1);
  const uint32_t places = max(1u, s.headers[row].places);
  if (!(places >> place & 1)) return;
  const int sweeps_before = __popc(places & ((1u << place) - 1)), sweeps_after = __popc(places >> place) - 1;
  __syncthreads();

  const uint32_t tile_id = ticket, tile_start = tile_id * s.shape.size();
  const uint32_t filled = min(uint32_t(p.n) - tile_start, s.shape.size());
  const int64_t row_start = row * p.n;
  const Spare results{p.values, p.indices};
  const Spare source = sweeps_after % 2 ? results : s.spare, target = sweeps_after % 2 ? s.spare : results;

  RadixTile<Key, kIndexed> tile(s.shape);
  const auto is_filled = [&](int item) { return tile.position(item) < filled; };
  if constexpr (kIndexed) {
    if (sweeps_before == 0) {
      tile.for_each_item(
          [&](int item) { tile.indices[item] = tile_start + min(tile.position(item), filled - 1); });
    } else {
      const int32_t* from = source.indices + row_start + tile_start;
      tile.for_each_item(
          [&](int item) { tile.indices[item] = is_filled(item) ? from[tile.position(item)] : 0; });
    }
  }
  // Where no values are wanted, the results have no room for keys, and those are fetched from the input
  // again.
  if (sweeps_before == 0 || !source.values) {
    const InputRow<Key> x(p, row);
    tile.for_each_item([&](int item) {
      tile.keys[item] = x[kIndexed ? tile.indices[item] : tile_start + min(tile.position(item), filled - 1)];
    });
    if constexpr (kIndexed) {
      tile.for_each_item(
          [&](int item) { tile.keys[item] = padded(s.codec.encode(tile.keys[item]), !is_filled(item)); });
    }
  } else {
    const Key* from = static_cast<const Key*>(source.values) + row_start + tile_start;
    tile.for_each_item(
        [&](int item) { tile.keys[item] = is_filled(item) ? from[tile.position(item)] : Key(~Key{0}); });
  }

  const auto digit_of = [&](int item) {
    if constexpr (kIndexed) return digit_at(tile.keys[item], place);
    return digit_at(KeyWord<Key>{padded(s.codec.encode(tile.keys[item]), !is_filled(item))}, place);
  };
  const int64_t first_notice = int64_t{row} * (s.tiles - 1) * kDigitValues + threadIdx.x;
  uint32_t* const notices = s.notices[sweeps_before % 2] + first_notice;
  const bool has_successor = tile_id + 1 < s.tiles;
  uint32_t start_in_row = 0;
  if (tile_id == 0)
    start_in_row = sum_below_digit(s.headers[row].histograms[place][threadIdx.x % kDigitValues]);
  DigitRun run;
  tile.count(digit_of, [&](DigitRun counted) {
    run = counted;
    if (has_successor)
      post(notices + tile_id * kDigitValues,
           tile_id == 0 ? kSettled + start_in_row + run.count : run.count + 1);
  });
  tile.stage(digit_of);
  if (is_digit_thread()) {
    if (tile_id > 0) start_in_row = look_back(notices, tile_id);
    if (has_successor) {
      post(notices + tile_id * kDigitValues, kSettled + start_in_row + run.count);
      if (sweeps_after > 0) s.notices[1 - sweeps_before % 2][first_notice + tile_id * kDigitValues] = 0;
    }
    run_shifts[threadIdx.x] = start_in_row - run.start;
  }
  __syncthreads();

  const auto target_of = [&](uint32_t position, KeyWord<Key> key) {
    if constexpr (kIndexed) return position + run_shifts[digit_at(key, place)];
    return position < filled ? position + run_shifts[digit_at(KeyWord<Key>{s.codec.encode(key)}, place)]
                             : ~0u;
  };
  if constexpr (kIndexed) {
    if (sweeps_after == 0) return tile.write_results(p, row, s.codec, target_of);
  }
  tile.write_staged(static_cast<Key*>(target.values), target.indices, row, p.n, target_of,
                    [](Key key, uint32_t) { return key; });
}

template <class Key>
void run_sweeps(const Sort& p, Spare spare, TileShape shape, Stream stream) {
  static_assert(sizeof(RowHeader<Key>) == 4 * SweepLayout::header_words(sizeof(Key)));
  const int64_t rows = p.rows(), tiles = ceil_div(p.n, shape.size());
  const int64_t notice_words = rows * SweepLayout::notice_words(tiles);
  Workspace scratch = p.scratch;
  const Sweeps<Key> s{p,
                      KeyCodec<Key>(p.type, p.descending),
                      shape,
                      static_cast<uint32_t>(tiles),
                      scratch.take<RowHeader<Key>>(rows),
                      {scratch.take<uint32_t>(notice_words),
                       scratch.take<uint32_t>((SweepLayout::notice_sets(sizeof(Key)) - 1) * notice_words)},
                      spare};
  // The first notices lie right behind the headers.
  check(cudaMemsetAsync(s.headers, 0, rows * sizeof(RowHeader<Key>) + 4 * notice_words, stream));

  const int64_t count_blocks = clamp(multiprocessors() * kCountBlocksPerMultiprocessor / rows, 1,
                                     ceil_div(p.n, kCountThreads * kCountItems));
  launch(count_digits<Key>, {rows * count_blocks, kCountThreads}, stream, s,
         static_cast<uint32_t>(count_blocks));
  const Grid grid{rows * tiles, shape.threads(), shape.shared_bytes(sizeof(Key), p.indices)};
  for (int place = 0; place < p.type.bytes; ++place) {
    launch(p.indices ? sweep<Key, true> : sweep<Key, false>, grid, stream, s, place);
  }
}

}  // namespace

void sort_in_sweeps(const Sort& p, Spare spare, TileShape shape, Stream stream) {
  with_word(p.type.bytes, [&]<class Key>(Key) { run_sweeps<Key>(p, spare, shape, stream); });
}

}  // namespace gatherops
