// Onesweep (Adinets and Merrill, 2022), an LSD radix sort, here of many rows at once. One kernel reads the
// input and counts all digits. Then one pass for each digit reads and writes the keys and indices once, and
// finds each tile's places by decoupled look-back. A pass over a digit that all keys of a row share does
// nothing. CUB's Onesweep sorts one row, and needs two copies of the keys even if only indices are wanted.
//
// It is chosen for the rows that no block, cluster or sample sort takes, and runs on any GPU.
//
// Passes alternate between a spare copy in scratch and the results, such that the last one writes the
// results. If only indices are wanted, the results have no room for keys:
// - keys of 8 bytes are carried 4 bytes at a time, and so fit twice into the spare copy;
// - keys of 4 bytes and their indices rotate through the three arrays there are; or, if they are so few that
//   launches cost more than scattered loads, every other pass fetches its keys from the input again;
// - narrower keys take at most two passes, and never rest in the results.
#include "base/paths.h"
#include "ops/sort/cuda/kernels.h"
#include "ops/sort/cuda/look_back.cuh"
#include "ops/sort/cuda/radix_tile.cuh"

namespace gatherops::sorting {
namespace {

constexpr int kCountThreads = 512;
constexpr int kCountItems = 8;
constexpr int kCountBlocksPerMultiprocessor = 4;

template <class Key>
struct RowHeader {
  uint32_t tiles_started[kControlWords - 1];  // in each launch
  uint32_t places;                            // a bit for each digit in which keys differ
  uint32_t histograms[sizeof(Key)][kDigitValues];
};

template <class Key>
struct Passes {
  Sort p;
  KeyCodec<Key> codec;
  TileShape shape;
  uint32_t tiles;  // in a row
  RowHeader<Key>* headers;
  uint32_t* status[2];                 // a pass uses one set and clears the other for the next
  RowArrays buffers[sizeof(Key) + 1];  // where a row is while that many passes are left
  // In a rotation a pass puts its keys where it read the indices, which takes a second launch without
  // indices. The first pass reads no indices and the last writes no keys, so those two have just one.
  bool rotating;
};

// Gives neighbouring blocks neighbouring rows of `inner` interleaved ones, so that they share cache lines.
__device__ uint32_t row_of_block(uint32_t inner, uint32_t blocks_per_row) {
  return blockIdx.x / (inner * blocks_per_row) * inner + blockIdx.x % inner;
}

template <class Key>
__global__ void __launch_bounds__(kCountThreads) count_digits(Passes<Key> s, uint32_t blocks_per_row) {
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
      for (int place = 0; place < sizeof(Key); ++place) {
        atomicAdd(&counters[place * kDigitValues + digit_at(key, place)], 1);
      }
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

// Loads `filled` elements, from `start` of the row on, and pads the rest. What `source` lacks comes from the
// input: indices in order, keys from digit `first_place` up. With indices a tile holds encoded keys. Without,
// it holds the input's bits, which nothing could restore.
template <class Key, class Carried, bool kIndexed>
__device__ __forceinline__ void load_tile(RadixTile<Carried, kIndexed>& tile, const Passes<Key>& s,
                                          RowArrays source, int first_place, uint32_t row, uint32_t start,
                                          uint32_t filled) {
  const int64_t offset = row * s.p.n + start;
  const auto is_filled = [&](int item) { return tile.position(item) < filled; };
  if (kIndexed && source.indices) {
    const int32_t* from = source.indices + offset;
    tile.for_each_item(
        [&](int item) { tile.indices[item] = is_filled(item) ? from[tile.position(item)] : 0; });
  } else {
    tile.for_each_item([&](int item) { tile.indices[item] = start + min(tile.position(item), filled - 1); });
  }
  if (source.values) {
    const Carried* from = static_cast<const Carried*>(source.values) + offset;
    tile.for_each_item([&](int item) {
      tile.keys[item] = is_filled(item) ? from[tile.position(item)] : Carried(~Carried{0});
    });
    return;
  }
  const InputRow<Key> x(s.p, row);
  const auto carried = [&](int item, Key bits) {
    return padded<Carried>(s.codec.encode(bits) >> 8 * first_place, !is_filled(item));
  };
  if constexpr (sizeof(Carried) < sizeof(Key)) {
    tile.for_each_item([&](int item) { tile.keys[item] = carried(item, x[tile.indices[item]]); });
  } else {
    // Two loops, so that all loads are in flight before the first is needed.
    tile.for_each_item([&](int item) { tile.keys[item] = x[tile.indices[item]]; });
    if (kIndexed) tile.for_each_item([&](int item) { tile.keys[item] = carried(item, tile.keys[item]); });
  }
}

// One pass. A block takes its tile from an atomic counter, so that the tiles it waits for have started.
template <class Key, bool kIndexed, class Carried = Key>
__global__ void __launch_bounds__(TileShape::kMaxThreads, TileShape::kBlocksPerMultiprocessor)
    onesweep(const __grid_constant__ Passes<Key> s, int place, int launch_id) {
  __shared__ uint32_t next_tile;
  __shared__ uint32_t run_shifts[kDigitValues];  // from a position in the tile to one in the row
  const uint32_t row = row_of_block(place == 0 ? s.p.inner : 1, s.tiles);
  RowHeader<Key>& header = s.headers[row];
  if (threadIdx.x == 0) next_tile = atomicAdd(&header.tiles_started[launch_id], 1);
  const uint32_t places = max(1u, header.places);
  const uint32_t places_before = places & ((1u << place) - 1);
  const int passes_before = __popc(places_before), passes_after = __popc(places >> place >> 1);
  const bool is_split = s.rotating && passes_before > 0 && passes_after > 0;
  if (!(places >> place & 1) || (s.rotating && !kIndexed && !is_split)) return;
  __syncthreads();

  const uint32_t tile_id = next_tile, tile_start = tile_id * s.shape.size();
  const uint32_t filled = min(uint32_t(s.p.n) - tile_start, s.shape.size());
  const int carried_place = sizeof(Carried) < sizeof(Key) ? place % sizeof(Carried) : place;
  const int first_place = place - carried_place;
  RowArrays source = s.buffers[passes_after + 1];
  if (places_before == 0) source.indices = nullptr;
  if (places_before >> first_place == 0) source.values = nullptr;
  RadixTile<Carried, kIndexed> tile(s.shape);
  load_tile(tile, s, source, first_place, row, tile_start, filled);
  const auto digit_of = [&](uint32_t position, KeyWord<Carried> key) {
    if (!kIndexed) key = padded(s.codec.encode(key), position >= filled);
    return digit_at(key, carried_place);
  };

  const int64_t first_status = int64_t{row} * (s.tiles - 1) * kDigitValues + threadIdx.x;
  const TileStatus status(s.status[passes_before % 2] + first_status);
  const bool has_successor = tile_id + 1 < s.tiles;
  uint32_t start_in_row = 0;
  if (tile_id == 0)
    start_in_row = block_scan<kDigitValues>(header.histograms[place][threadIdx.x % kDigitValues]).before;
  DigitRun run;
  tile.count(digit_of, [&](DigitRun counted) {
    run = counted;
    if (has_successor && tile_id == 0) status.publish_prefix(0, start_in_row + run.count);
    if (has_successor && tile_id > 0) status.publish_count(tile_id, run.count);
  });
  tile.stage(digit_of);
  if (is_digit_thread()) {
    if (tile_id > 0) start_in_row = status.look_back(tile_id);
    if (has_successor) status.publish_prefix(tile_id, start_in_row + run.count);
    if (has_successor && passes_after > 0)
      TileStatus(s.status[1 - passes_before % 2] + first_status).clear(tile_id);
    run_shifts[threadIdx.x] = start_in_row - run.start;
  }
  __syncthreads();

  const auto target_of = [&](uint32_t position, KeyWord<Carried> key) {
    return position + run_shifts[digit_of(position, key)];
  };
  if constexpr (kIndexed && sizeof(Carried) == sizeof(Key)) {
    if (passes_after == 0) {
      return tile.write_staged({s.p.values, s.p.indices}, row, s.p.n, target_of,
                               ValueReader(s.p, row, s.codec));
    }
  }
  RowArrays target = s.buffers[passes_after];
  if (kIndexed && (is_split || passes_after == 0)) target.values = nullptr;
  tile.write_staged(target, row, s.p.n, target_of, [](Carried key, uint32_t) { return key; });
}

template <class Key>
void assign_buffers(Passes<Key>& s, RowArrays spare) {
  const Sort& p = s.p;
  const int64_t elements = p.rows() * p.n;
  const bool can_rotate = !p.values && sizeof(Key) == sizeof(int32_t);
  const bool are_many =
      elements * p.type.bytes > device_attribute(cudaDevAttrL2CacheSize) / kRotationCacheDivisor;
  s.rotating =
      take_path("sort.onesweep_rotating", can_rotate && (are_many || has_bad_luck("luck.sort.roomy_cache")));
  int32_t* const ring[] = {p.indices, spare.indices, static_cast<int32_t*>(spare.values)};
  RowArrays results{p.values, p.indices};
  if (carried_bytes(p) < p.type.bytes) results.values = static_cast<uint32_t*>(spare.values) + elements;
  for (int left = 0; left <= p.type.bytes; ++left) {
    s.buffers[left] = s.rotating ? RowArrays{ring[(left + 1) % 3], ring[left % 3]}
                      : left % 2 ? spare
                                 : results;
  }
}

template <class Key>
auto pass_kernel(const Sort& p, bool indexed) -> void (*)(Passes<Key>, int, int) {
  if constexpr (sizeof(Key) == 8) {
    if (carried_bytes(p) == 4) return onesweep<Key, true, uint32_t>;
  }
  return indexed ? onesweep<Key, true> : onesweep<Key, false>;
}

template <class Key>
void run_passes(const Sort& p, const Plan& plan, const Arrays& arrays, Stream stream) {
  static_assert(sizeof(RowHeader<Key>) == 4 * header_words(sizeof(Key)));
  constexpr int kPlaces = sizeof(Key);
  const TileShape shape = plan.tile;
  Passes<Key> s{p,
                KeyCodec<Key>(p.type, p.descending),
                shape,
                uint32_t(ceil_div(p.n, shape.size())),
                reinterpret_cast<RowHeader<Key>*>(arrays.headers),
                {arrays.status[0], arrays.status[1]}};
  assign_buffers(s, arrays.spare);
  check(cudaMemsetAsync(s.headers, 0, p.rows() * sizeof(RowHeader<Key>) + 4 * plan.status_words(), stream));

  const uint32_t count_blocks = clamp(multiprocessors() * kCountBlocksPerMultiprocessor / p.rows(), 1,
                                      ceil_div(p.n, kCountThreads * kCountItems));
  launch(count_digits<Key>, {p.rows() * count_blocks, kCountThreads}, stream, s, count_blocks);

  int launches = 0;
  const auto launch_pass = [&](const Passes<Key>& passes, int place, bool indexed) {
    const Grid grid{p.rows() * s.tiles, shape.threads(), shape.shared_bytes(carried_bytes(p), indexed)};
    launch(pass_kernel<Key>(p, indexed), grid, stream, passes, place, launches++);
  };
  // A second launch reads keys that are encoded already, and finds the status words of the first, which still
  // hold.
  Passes<Key> encoded = s;
  encoded.codec = KeyCodec<Key>({kPlaces, false, 0}, false);
  for (int place = 0; place < kPlaces; ++place) {
    launch_pass(s, place, p.indices);
    if (s.rotating && place > 0 && place < kPlaces - 1) launch_pass(encoded, place, false);
  }
}

}  // namespace

int onesweep_room(const Sort& p) {
  return with_word(p.type.bytes, [&]<class Key>(Key) { return shared_room(pass_kernel<Key>(p, p.indices)); });
}

void sort_by_onesweep(const Sort& p, const Plan& plan, const Arrays& arrays, Stream stream) {
  note_path("sort.onesweep");
  with_word(p.type.bytes, [&]<class Key>(Key) { run_passes<Key>(p, plan, arrays, stream); });
}

}  // namespace gatherops::sorting
