// The step before a sample sort of a very long row, whose buckets would be too many for a tile. It splits the
// row into up to 255 contiguous parts, by splitters of its own. Each part is then sorted like a row.
//
// One kernel labels each element with its part, and counts the labels in each tile. A scan of those counts
// places every run. Then a stable radix sort of the labels orders each tile, and the runs go to their places
// in scratch. The input is read twice and written once. The labels and the counts wait in the results.
#include "base/paths.h"
#include "ops/sort/cuda/sample_sort/classifier.cuh"

namespace gatherops::sorting {
namespace {

constexpr int kItems = SamplePlan::kItems;
constexpr int kLabelWords = kItems / 4;  // of a thread
constexpr int kTileThreads = 512;        // at most
constexpr int kOversampling = 512;
constexpr int kScanThreads = 1024, kScanItems = 4;

struct Split {
  SamplePlan plan;  // its buckets are the parts
  SampleArrays arrays;
  Divisor<uint32_t> tiles;  // of a row
  uint32_t* labels;         // [tiles, kLabelWords, threads]
  // For each run: where it begins once its tile is ordered, and what to add to a place in that tile to get
  // the place in the run's part.
  uint16_t* starts;
  uint32_t* shifts;
  int64_t all_tiles;

  __device__ int64_t run(uint32_t label, uint32_t tile) const { return label * all_tiles + tile; }
  __device__ uint32_t& label_word(int i) const {
    return labels[(int64_t{blockIdx.x} * kLabelWords + i) * blockDim.x + threadIdx.x];
  }
};

template <class Key>
__global__ void __launch_bounds__(kTileThreads, resident_blocks(kTileThreads, sizeof(Key) == 4 ? 3 : 2))
    label_tiles(const Key* x, KeyCodec<Key> codec, Split split, ClassifierLayout layout) {
  extern __shared__ __align__(16) std::byte shared[];
  __shared__ typename Classifier<Key>::Counts counts;
  const Classifier<Key> classifier(shared, layout, counts);
  const Tile tile = tile_of_row(split.plan, split.tiles);
  const OwnPlaces own(tile.filled);
  Key bits[kItems];
  own.load(x + tile.offset, bits);
  classifier.build(split.plan, split.arrays, tile);
  __syncthreads();

  uint32_t labels[kItems];
#pragma unroll
  for (int batch = 0; batch < kItems; batch += kBatch) {
    Key keys[kBatch];
    encode_all<kBatch, 1>(codec, bits + batch, keys);
    classifier.classify(keys, own.first + batch * kWarp, labels + batch);
  }
  own.set_padding(labels, split.plan.buckets);
#pragma unroll
  for (int i = 0; i < kItems; i += 4)
    split.label_word(i / 4) =
        labels[i] + (labels[i + 1] << 8) + (labels[i + 2] << 16) + (labels[i + 3] << 24);
#pragma unroll
  for (uint32_t label : labels) atomicAdd(&classifier.starts[label], 1);
  classifier.scan(split.plan, layout.share, [&](uint32_t label, uint32_t start) {
    split.starts[split.run(label, blockIdx.x)] = start;
  });
}

// A block places the runs of one part, and lists the part and its tiles for the sort that follows.
__global__ void __launch_bounds__(kScanThreads)
    place_runs(Split split, SamplePlan plan, SampleArrays arrays) {
  const uint32_t parts = split.plan.buckets, row = blockIdx.x / parts, label = blockIdx.x % parts;
  const uint32_t tiles = split.tiles.value();
  const uint16_t* const starts = split.starts + split.run(label, row * tiles);
  const uint16_t* const next_starts = split.starts + split.run(label + 1, row * tiles);
  uint32_t* const shifts = split.shifts + split.run(label, row * tiles);
  uint32_t size = 0, earlier = 0;  // the elements of this part, and this thread's share of those before it
  for (uint32_t chunk = 0; chunk < tiles; chunk += kScanThreads * kScanItems) {
    const uint32_t first = chunk + threadIdx.x * kScanItems;
    uint32_t begins[kScanItems], ends[kScanItems], sum = 0;
#pragma unroll
    for (int i = 0; i < kScanItems; ++i) {
      begins[i] = first + i < tiles ? starts[first + i] : 0;
      ends[i] = first + i < tiles ? next_starts[first + i] : 0;
      earlier += begins[i];
      sum += ends[i] - begins[i];
    }
    const BlockScan<uint32_t> scan = block_scan(sum);
    uint32_t place = size + scan.before;
#pragma unroll
    for (int i = 0; i < kScanItems; ++i) {
      if (first + i < tiles) shifts[first + i] = place - begins[i];
      place += ends[i] - begins[i];
    }
    size += scan.total;
    __syncthreads();
  }

  const int64_t offset = row * split.plan.n + block_scan(earlier).total;
  const uint32_t first_tile = plan.first_tile(blockIdx.x, offset), tile_size = plan.tile_size();
  const uint32_t end_tile =
      blockIdx.x + 1 < gridDim.x ? plan.first_tile(blockIdx.x + 1, offset + size) : plan.all_tiles();
  if (threadIdx.x == 0) {
    const Runs runs((size + tile_size - 1) / tile_size, plan.bucket_threads);
    arrays.parts[blockIdx.x] = {offset, size, first_tile, runs, row};
  }
  // A misfit gets empty tiles. Independent samples would make one with a chance under 10^-39.
  const uint32_t tiled = plan.has_room_for(size) ? size : 0;
  for (uint32_t i = threadIdx.x; first_tile + i < end_tile; i += kScanThreads) {
    const uint32_t start = min(i * tile_size, tiled);
    arrays.tiles[first_tile + i] = {offset + start, blockIdx.x, start, min(tiled - start, tile_size)};
  }
}

template <class Key>
__global__ void __launch_bounds__(kTileThreads, 2)
    move_runs(const Key* x, Split split, SampleArrays arrays, SorterLayout layout) {
  extern __shared__ __align__(16) std::byte shared[];
  __shared__ uint32_t shifts[kMaxParts];  // from a place in the ordered tile to one in the row
  const Tile tile = tile_of_row(split.plan, split.tiles);
  const OwnPlaces own(tile.filled);
  const uint32_t parts = split.plan.buckets, warps = blockDim.x / kWarp;
  const int64_t row_offset = tile.offset - tile.start;
  uint32_t words[kLabelWords], labels[kItems];
#pragma unroll
  for (int i = 0; i < kLabelWords; ++i) words[i] = split.label_word(i);
  Key bits[kItems];
  own.load(x + tile.offset, bits);
#pragma unroll 1
  for (uint32_t label = threadIdx.x; label < parts; label += blockDim.x) {
    shifts[label] = arrays.parts[tile.part * parts + label].offset - row_offset +
                    split.shifts[split.run(label, blockIdx.x)];
  }
  Key* const elements = reinterpret_cast<Key*>(shared);
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    elements[own.first + i * kWarp] = bits[i];
    labels[i] = words[i / 4] >> i % 4 * 8 & 0xff;
  }
  TileSorter sorter(split.plan.tile_size(), own.warp, warps, shared + layout.exchange,
                    shared + layout.counters);
  sorter.sort_by_own(labels, 1);

  Key* const to_elements = opaque(static_cast<Key*>(arrays.elements) + row_offset);
  int32_t* const to_indices = opaque(arrays.indices + row_offset);
  // One array after the other: a sector costs much more if its halves are written far apart in time.
  const auto place = [&](int i) { return shifts[sorter.key(i)] + own.first + i * kWarp; };
  own.for_each_filled([&](int i) { to_elements[place(i)] = elements[sorter.index(i)]; });
  if (arrays.indices)
    own.for_each_filled([&](int i) { to_indices[place(i)] = tile.start + sorter.index(i); });
}

}  // namespace

void split_into_parts(const Sort& p, const SamplePlan& plan, const SampleArrays& arrays, Stream stream) {
  SamplePlan of_rows = plan;
  of_rows.parts = p.rows();
  of_rows.n = p.n;
  of_rows.tile_threads = kTileThreads;
  of_rows.buckets = plan.parts / p.rows();
  of_rows.oversampling = kOversampling;
  of_rows.is_split = false;
  if (has_bad_luck("luck.sort.even_parts")) {
    of_rows.oversampling /= 8;
    of_rows.surplus = 4 * of_rows.oversampling;
  }
  while (SorterLayout(of_rows).end > shared_room(move_runs<uint64_t>)) of_rows.tile_threads /= 2;
  const int64_t tiles = of_rows.all_tiles(), threads = of_rows.tile_threads;

  Workspace results = arrays.for_samples;
  Split split{of_rows, of_rows.carve_splitters(results), Divisor<uint32_t>(of_rows.most_tiles())};
  split.all_tiles = tiles;
  split.starts = results.take<uint16_t>(tiles * (of_rows.buckets + 1));
  split.labels = results.take<uint32_t>(tiles * kLabelWords * threads);
  split.shifts = results.take<uint32_t>(tiles * of_rows.buckets);

  find_splitters(p, of_rows, split.arrays, stream);
  with_wide_word(p.type.bytes, [&]<class Key>(Key) {
    const Key* const x = static_cast<const Key*>(p.x);
    const ClassifierLayout layout(of_rows, 0);
    launch(label_tiles<Key>, {tiles, int(threads), layout.end}, stream, x,
           KeyCodec<Key>(p.type, p.descending), split, layout);
    launch(place_runs, {plan.parts, kScanThreads}, stream, split, plan, arrays);
    const SorterLayout sorter(of_rows);
    launch(move_runs<Key>, {tiles, int(threads), sorter.end}, stream, x, split, arrays, sorter);
  });
}

}  // namespace gatherops::sorting
