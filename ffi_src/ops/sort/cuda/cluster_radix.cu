// An LSD radix sort in distributed shared memory. A row stays in the registers and shared memory of one
// cluster from the first pass to the last, so global memory is read once and written once. In each pass a
// block orders its own tile first, so that it sends runs of keys to the other blocks, not single ones.
//
// It is chosen on GPUs with clusters, for rows that fit 16 blocks and are too long or too few for a block
// each, unless the sample sort takes them.
#include "base/divisor.h"
#include "ops/sort/cuda/kernels.h"
#include "ops/sort/cuda/radix_tile.cuh"

namespace gatherops::sorting {
namespace {

#if __CUDA_ARCH__ >= 900
template <class T>
__device__ T* in_block(T* shared, uint32_t block) {
  return static_cast<T*>(__cluster_map_shared_rank(shared, block));
}

// Like a store through `in_block`, without its 64-bit address arithmetic.
template <class Word>
__device__ void store_in_block(Word* shared, uint32_t block, Word word) {
  uint32_t address = __cvta_generic_to_shared(shared);
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
  if constexpr (sizeof(Word) == 8) {
    asm volatile("st.shared::cluster.b64 [%0], %1;" ::"r"(address), "l"(word));
  } else {
    asm volatile("st.shared::cluster.b32 [%0], %1;" ::"r"(address), "r"(word));
  }
}

// Orders only what blocks did in their own shared memory, which spares a fence through the L2 cache.
__device__ void sync_local_writes() {
#if CUDART_VERSION >= 12080
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  __cluster_barrier_arrive_relaxed();
#else
  __cluster_barrier_arrive();
#endif
  __cluster_barrier_wait();
}

// Returns a bit for each digit place in which the keys of the cluster differ, and at least one. `differences`
// are this thread's.
template <class Key>
__device__ uint32_t places_to_sort(KeyWord<Key> differences, uint32_t blocks) {
  __shared__ uint32_t block_places;
  if (threadIdx.x == 0) block_places = 0;
  __syncthreads();
  const uint32_t lane = threadIdx.x % kWarp, warp_places = varying_places<Key>(differences);
  if (lane == 0) atomicOr(&block_places, warp_places);
  sync_local_writes();
  return max(1u, warp_or(lane < blocks ? *in_block(&block_places, lane) : 0));
}

// Returns where this block's run of the thread's digit value starts in the row. Before it come the smaller
// values of every block, and the same value of the earlier blocks.
__device__ uint32_t start_in_row(uint32_t* run_starts, uint32_t block, uint32_t blocks) {
  uint32_t start = 0;
#pragma unroll 8
  for (uint32_t other = 0; other < blocks; ++other) {
    start += in_block(run_starts, other)[threadIdx.x + (other < block)];
  }
  return start;
}
#endif

template <class Key>
__global__ void __launch_bounds__(TileShape::kMaxThreads, TileShape::kBlocksPerMultiprocessor)
    cluster_sort(Sort p, KeyCodec<Key> codec, TileShape shape, Divisor<uint32_t> tile_size) {
#if __CUDA_ARCH__ >= 900
  __shared__ uint32_t run_starts[kDigitValues + 1];
  __shared__ uint32_t run_shifts[kDigitValues];  // from a position in the tile to one in the row
  const uint32_t row = __clusterIdx().x, n = p.n;
  const uint32_t block = __clusterRelativeBlockRank(), blocks = __clusterSizeInBlocks();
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
  if (threadIdx.x == 0) run_starts[kDigitValues] = shape.size();

  const auto exchange_runs = [&] {
    sync_local_writes();
    if (is_digit_thread()) {
      run_shifts[threadIdx.x] = start_in_row(run_starts, block, blocks) - run_starts[threadIdx.x];
    }
    __syncthreads();
  };
  for (uint32_t places = places_to_sort<Key>(differences, blocks);;) {
    const int place = __ffs(places) - 1;
    places &= places - 1;
    const auto digit_of = [&](uint32_t, KeyWord<Key> key) { return digit_at(key, place); };
    const auto target_of = [&](uint32_t position, KeyWord<Key> key) {
      return position + run_shifts[digit_at(key, place)];
    };

    tile.count(digit_of, [&](DigitRun run) { run_starts[threadIdx.x] = run.start; });
    tile.stage(digit_of);
    __syncthreads();
    if (places == 0) {
      exchange_runs();
      __cluster_barrier_arrive_relaxed();
      tile.write_results(p, row, codec, target_of);
      __cluster_barrier_wait();  // a block must outlive the reads of its shared memory
      return;
    }
    tile.load_staged();
    exchange_runs();  // whose barrier also tells that every staging area is free
    tile.for_each_item([&](int item) {
      const uint32_t target = target_of(tile.position(item), tile.keys[item]);
      const uint32_t owner = tile_size.quotient(target);
      tile.put(item, target - owner * shape.size(),
               [&](auto* address, auto word) { store_in_block(address, owner, word); });
    });
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
    tile.template load_staged<0>();
  }
#endif
}

}  // namespace

bool cluster_fits(int key_bytes, ClusterShape shape) {
  return with_word(key_bytes, [&]<class Key>(Key) {
    const auto kernel = cluster_sort<Key>;
    if (!runs_in_clusters(kernel)) return false;
    const int room = shared_room(kernel);
    const int shared_bytes = shape.tile.shared_bytes(key_bytes, true);
    if (shared_bytes > room) return false;
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, room));
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    const cudaLaunchConfig_t config{dim3(shape.blocks), dim3(shape.tile.threads()),
                                    static_cast<size_t>(shared_bytes)};
    int max_blocks;
    check(cudaOccupancyMaxPotentialClusterSize(&max_blocks, kernel, &config));
    return shape.blocks <= max_blocks;
  });
}

void sort_in_clusters(const Sort& p, ClusterShape shape, Stream stream) {
  const TileShape tile = shape.tile;
  with_word(p.type.bytes, [&]<class Key>(Key) {
    launch(cluster_sort<Key>,
           {p.rows() * shape.blocks, tile.threads(), tile.shared_bytes(sizeof(Key), true), shape.blocks},
           stream, p, KeyCodec<Key>(p.type, p.descending), tile, Divisor<uint32_t>(tile.size()));
  });
}

}  // namespace gatherops::sorting
