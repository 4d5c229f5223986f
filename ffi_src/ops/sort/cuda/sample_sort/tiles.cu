// The second step of a sample sort: each block orders one tile by bucket, and writes it to the same place in
// scratch, with the start of each bucket's run. So the input is read once and written once, both in order,
// and no block needs another's counts (Dehne and Zaboli, 2012). The parts of split rows lie in scratch
// already, and are ordered in place.
//
// A radix sort of the buckets' numbers keeps the tile stable. Without indices, and without zeros or NaNs,
// equal keys have equal bits and their order cannot show. Then atomics place the elements, which is faster.
#include "ops/sort/cuda/sample_sort/classifier.cuh"

namespace gatherops::sorting {
namespace {

constexpr int kItems = SamplePlan::kItems;

struct Layout : SorterLayout {
  ClassifierLayout classifier;

  explicit Layout(const SamplePlan& plan) : SorterLayout(plan), classifier(plan, end) {}
};

template <class Key>
__global__ void __launch_bounds__(SamplePlan::kMaxThreads)
    partition_tiles(const Key* x, KeyCodec<Key> codec, SamplePlan plan, SampleArrays arrays,
                    Divisor<uint32_t> tiles, Layout layout) {
  extern __shared__ __align__(16) std::byte shared[];
  __shared__ typename Classifier<Key>::Counts counts;
  const Classifier<Key> classifier(shared, layout.classifier, counts);
  const Tile tile = plan.is_split ? arrays.tiles[blockIdx.x] : tile_of_row(plan, tiles);
  if (tile.filled == 0) return;
  const OwnPlaces own(tile.filled);
  Key* const elements = reinterpret_cast<Key*>(shared);
  Key* const own_elements = elements + own.first;

  Key bits[kItems];
  own.load(x + tile.offset, bits);
  classifier.build(plan, arrays, tile);
#pragma unroll
  for (int i = 0; i < kItems; ++i) own_elements[i * kWarp] = bits[i];
  __syncthreads();

  uint32_t buckets[kItems];
  bool has_shared_key = false;
#pragma unroll
  for (int batch = 0; batch < kItems; batch += kBatch) {
    Key keys[kBatch];
    encode_all<kBatch, kWarp>(codec, own_elements + batch * kWarp, keys);
    if (!plan.with_indices && codec.is_float()) {
#pragma unroll
      for (Key key : keys) has_shared_key |= codec.is_shared(key);
    }
    classifier.classify(keys, own.first + batch * kWarp, buckets + batch);
  }
  own.set_padding(buckets, plan.buckets);
  const auto scan = [&] {
    uint16_t* const run_starts = arrays.run_starts + int64_t{blockIdx.x} * (plan.buckets + 1);
    classifier.scan(plan, layout.classifier.share,
                    [&](uint32_t bucket, uint32_t start) { run_starts[bucket] = start; });
  };

  if (plan.with_indices || any_in_block(has_shared_key)) {
#pragma unroll
    for (uint32_t bucket : buckets) atomicAdd(&classifier.starts[bucket], 1);
    scan();
    TileSorter sorter(plan.tile_size(), own.warp, blockDim.x / kWarp, shared + layout.exchange,
                      shared + layout.counters);
    sorter.sort_by_own(buckets, plan.bucket_digits());
    if (arrays.indices) {
      int32_t indices[kItems];
      own.load(arrays.indices + tile.offset, indices);
      int32_t* const staged = reinterpret_cast<int32_t*>(shared + layout.exchange);
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kItems; ++i) staged[own.first + i * kWarp] = indices[i];
      __syncthreads();
      int32_t* const to = opaque(arrays.indices + tile.offset + own.first);
      own.for_each_filled([&](int i) { to[i * kWarp] = staged[sorter.index(i)]; });
    } else if (plan.with_indices) {
      int16_t* const moves = opaque(arrays.moves + tile.offset + own.first);
      own.for_each_filled([&](int i) { moves[i * kWarp] = sorter.index(i) - own.first - i * kWarp; });
    }
#pragma unroll
    for (int i = 0; i < kItems; ++i) bits[i] = elements[sorter.index(i)];
  } else {
    uint32_t places[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) places[i] = atomicAdd(&classifier.starts[buckets[i]], 1);
    scan();
#pragma unroll
    for (int i = 0; i < kItems; ++i) bits[i] = own_elements[i * kWarp];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) places[i] += classifier.starts[buckets[i]];
#pragma unroll
    for (int i = 0; i < kItems; ++i) elements[places[i]] = bits[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) bits[i] = own_elements[i * kWarp];
  }
  Key* const out = opaque(static_cast<Key*>(arrays.elements) + tile.offset + own.first);
  own.for_each_filled([&](int i) { out[i * kWarp] = bits[i]; });
}

}  // namespace

int tile_shared_bytes(const SamplePlan& plan) { return Layout(plan).classifier.end; }

int tile_room(int key_bytes) {
  return key_bytes == 4 ? shared_room(partition_tiles<uint32_t>) : shared_room(partition_tiles<uint64_t>);
}

void partition_into_buckets(const Sort& p, const SamplePlan& plan, const SampleArrays& arrays,
                            Stream stream) {
  with_wide_word(p.type.bytes, [&]<class Key>(Key) {
    launch(partition_tiles<Key>, {plan.all_tiles(), plan.tile_threads, tile_shared_bytes(plan)}, stream,
           static_cast<const Key*>(plan.is_split ? arrays.elements : p.x),
           KeyCodec<Key>(p.type, p.descending), plan, arrays, Divisor<uint32_t>(plan.most_tiles()),
           Layout(plan));
  });
}

}  // namespace gatherops::sorting
