// An LSD radix sort in distributed shared memory. A row stays in the registers and shared memory of one
// cluster from the first pass to the last, so global memory is read once and written once. In each pass a
// block orders its own tile first, so that it sends runs of keys to the other blocks, not single ones.
//
// It is chosen on GPUs with clusters, for rows that fit 16 blocks and are too long or too few for a block
// each, unless the sample sort takes them. Keys of 2 bytes go to cluster_packed.cu.
#include "ops/sort/cuda/cluster_exchange.cuh"

namespace gatherops::sorting {
namespace {

// Returns a bit for each digit place in which the keys of the cluster differ, and at least one. `differences`
// are this thread's.
template <class Key>
__device__ uint32_t places_to_sort(KeyWord<Key> differences) {
  __shared__ uint32_t block_places;
  if (threadIdx.x == 0) block_places = 0;
  __syncthreads();
  const uint32_t lane = threadIdx.x % kWarp, warp_places = varying_places<Key>(differences);
  if (lane == 0) atomicOr(&block_places, warp_places);
  Cluster::sync_local_writes();
  return max(1u, warp_or(lane < Cluster::blocks() ? *Cluster::in_block(&block_places, lane) : 0));
}

template <class Key>
__global__ void __launch_bounds__(TileShape::kMaxThreads, TileShape::kBlocksPerMultiprocessor)
    cluster_sort(Sort p, TileShape shape, Divisor<uint32_t> tile_size, KeyCodec<Key> codec) {
#if __CUDA_ARCH__ >= 900
  __shared__ ClusterRuns runs;
  const uint32_t row = Cluster::index(), block = Cluster::block(), n = p.n;
  RadixTile<Key, true> tile(shape);

  const InputRow<Key> x(p, row);
  const Key first_bits = x[0];
  tile.for_each_item([&](int item) {
    tile.indices[item] = block * shape.size() + tile.position(item);
    tile.keys[item] = x[min(tile.indices[item], n - 1)];
  });
  const Key first_key = codec.encode(first_bits);
  KeyWord<Key> differences = 0;
  tile.for_each_item([&](int item) {
    const Key key = codec.encode(tile.keys[item]);
    differences |= key ^ first_key;
    tile.keys[item] = padded(key, tile.indices[item] >= n);
  });
  if (threadIdx.x == 0) runs.starts[kDigitValues] = shape.size();

  for (uint32_t places = places_to_sort<Key>(differences);;) {
    const int place = __ffs(places) - 1;
    places &= places - 1;
    const auto digit_of = [&](uint32_t, KeyWord<Key> key) { return digit_at(key, place); };
    const auto target_of = [&](uint32_t position, KeyWord<Key> key) {
      return position + runs.shifts[digit_at(key, place)];
    };

    tile.count(digit_of, [&](DigitRun run) { runs.starts[threadIdx.x] = run.start; });
    tile.stage(digit_of);
    __syncthreads();
    if (places == 0) {
      runs.place();
      Cluster::arrive();
      tile.write_staged({p.values, p.indices}, row, n, target_of, ValueReader(p, row, codec));
      Cluster::wait();  // a block must outlive the reads of its shared memory
      return;
    }
    tile.load_staged();
    runs.place();  // whose barrier also tells that every staging area is free
    tile.for_each_item([&](int item) {
      const uint32_t target = target_of(tile.position(item), tile.keys[item]);
      const uint32_t owner = tile_size.quotient(target);
      tile.put(item, target - owner * shape.size(),
               [&](auto* address, auto word) { Cluster::store_in_block(address, owner, word); });
    });
    Cluster::sync();
    tile.template load_staged<0>();
  }
#endif
}

}  // namespace

bool try_clusters(const Sort& p, ClusterShape shape, Stream stream) {
  const auto try_with = [&]<class Key>(Key) {
    return try_launch("sort.cluster", cluster_sort<Key>, p, shape, shape.tile.shared_bytes(sizeof(Key), true),
                      stream, KeyCodec<Key>(p.type, p.descending));
  };
  return p.type.bytes == 1   ? try_with(uint8_t{})
         : p.type.bytes == 4 ? try_with(uint32_t{})
                             : try_with(uint64_t{});
}

}  // namespace gatherops::sorting
