// The sort of cluster_radix.cu for 2-byte keys, with each element in one word instead of two. So a cluster
// holds twice the keys, and its two passes move half the bytes.
//
// It is chosen on GPUs with clusters, for rows that fit 16 blocks and are too long or too few for a block
// each.
#include "ops/sort/cuda/cluster_exchange.cuh"
#include "ops/sort/cuda/packed_word.h"

namespace gatherops::sorting {
namespace {

using Key = uint16_t;
using PackedTile = RadixTile<uint32_t, false, ClusterShape::max_items(sizeof(Key))>;

// After the first pass has placed its runs, tells each block the low digits of its first and its last key.
[[maybe_unused]] __device__ void send_low_digits(const ClusterRuns& runs, Divisor<uint32_t> tile_size,
                                                 uint32_t* low_digits) {
  if (!is_digit_thread()) return;
  const uint32_t digit = threadIdx.x, size = tile_size.value();
  const uint32_t begin = runs.starts[digit] + runs.shifts[digit],
                 end = runs.starts[digit + 1] + runs.shifts[digit];
  // A run is no longer than a tile, so it holds at most one first key and one last.
  const uint32_t starting = tile_size.quotient(begin + size - 1), ending = tile_size.quotient(begin);
  if (starting * size < end) Cluster::store_in_block(low_digits, starting, digit);
  if (ending * size + size <= end) Cluster::store_in_block(low_digits + 1, ending, digit);
}

// What the staged words of the last pass mean.
struct Reading {
  PackedWord packing;
  int place;  // of that pass's digit
  uint32_t first_index, least_low;
  bool has_keys;  // otherwise the values come from the input
};

__global__ void __launch_bounds__(TileShape::kMaxThreads, TileShape::kBlocksPerMultiprocessor)
    packed_cluster_sort(Sort p, TileShape shape, Divisor<uint32_t> tile_size, KeyCodec<Key> codec,
                        PackedWord packing) {
#if __CUDA_ARCH__ >= 900
  __shared__ ClusterRuns runs;
  __shared__ uint32_t low_digits[2], has_high_digits;
  const uint32_t row = Cluster::index(), n = p.n;
  const uint32_t tile_start = Cluster::block() * shape.size(), lane = threadIdx.x % kWarp;
  PackedTile tile(shape);
  const auto order_by = [&](int place) {
    const auto digit_of = [&](uint32_t, uint32_t word) { return digit_at(word, place); };
    tile.count(digit_of, [&](DigitRun run) { runs.starts[threadIdx.x] = run.start; });
    tile.stage(digit_of);
  };

  const InputRow<Key> x(p, row);
  const Key first_bits = x[0];
  tile.for_each_item([&](int item) { tile.keys[item] = x[min(tile_start + tile.position(item), n - 1)]; });
  const Key first_key = codec.encode(first_bits);
  uint32_t differences = 0;
  tile.for_each_item([&](int item) {
    const uint32_t position = tile.position(item);
    const Key key = codec.encode(tile.keys[item]);
    differences |= key ^ first_key;
    tile.keys[item] = PackedWord::in_tile(padded(key, tile_start + position >= n), position);
  });
  if (threadIdx.x == 0) runs.starts[kDigitValues] = shape.size();

  order_by(PackedWord::kLowPlace);
  const bool differs = __syncthreads_or(digit_at(differences, 1));
  if (threadIdx.x == 0) has_high_digits = differs;
  tile.load_staged();
  runs.place();  // whose barrier also tells that every staging area is free
  Reading reading{PackedWord(), PackedWord::kLowPlace, tile_start, 0, true};
  if (__any_sync(kAllLanes, lane < Cluster::blocks() && *Cluster::in_block(&has_high_digits, lane))) {
    send_low_digits(runs, tile_size, low_digits);
    tile.for_each_item([&](int item) {
      const uint32_t target =
          tile.position(item) + runs.shifts[digit_at(tile.keys[item], PackedWord::kLowPlace)];
      const uint32_t owner = tile_size.quotient(target);
      tile.keys[item] = packing.in_row(tile.keys[item], tile_start);
      tile.put(item, target - owner * shape.size(),
               [&](auto* address, auto word) { Cluster::store_in_block(address, owner, word); });
    });
    Cluster::sync();
    tile.load_staged<0>();
    order_by(PackedWord::kHighPlace);
    __syncthreads();
    runs.place();
    reading = {packing, PackedWord::kHighPlace, 0, low_digits[0],
               packing.tells_apart(low_digits[0], low_digits[1])};
  }
  Cluster::arrive();
  const ValueReader values(p, row, codec);
  tile.write_staged(
      {p.values, p.indices}, row, n,
      [&](uint32_t position, uint32_t word) { return position + runs.shifts[digit_at(word, reading.place)]; },
      [&](uint32_t word, uint32_t index) {
        return values(reading.packing.key(word, reading.least_low), index, reading.has_keys);
      },
      [&](uint32_t word) { return reading.first_index + reading.packing.index(word); });
  Cluster::wait();  // a block must outlive the reads of its shared memory
#endif
}

}  // namespace

bool try_packed_clusters(const Sort& p, ClusterShape shape, Stream stream) {
  return try_launch("sort.cluster_packed", packed_cluster_sort, p, shape,
                    shape.tile.shared_bytes(sizeof(uint32_t), false), stream,
                    KeyCodec<Key>(p.type, p.descending), PackedWord(shape.slots()));
}

}  // namespace gatherops::sorting
