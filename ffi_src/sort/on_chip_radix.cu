// Rows that fill a good part of a block: a team of warps sorts each by radix in shared memory.
#include <optional>

#include "sort/block_sort.cuh"
#include "sort/on_chip.h"
#include "sort/tile.cuh"

namespace gatherops {
int tune_radix_items = 0;
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kMaxWarps = kMaxThreads / kWarp;

// Offsets in shared memory, which starts with the tile's elements. If there is no room to keep them, the
// exchange overwrites them (its offset is 0), and they are loaded again whenever they are needed.
struct Layout {
  int exchange, counters, order, bytes;
};

template <class Key, int kItems>
__global__ void __launch_bounds__(kMaxThreads)
    radix_sort_kernel(const __grid_constant__ Tiling tiling, KeyCodec<Key> codec, int warps, Layout layout) {
  using Sorter = BlockSort<kItems>;
  extern __shared__ __align__(16) std::byte shared[];
  const Tile<Key> tile(tiling, shared);
  const int row = threadIdx.x / kWarp / warps, first_warp = row * warps;
  // A team without a row sorts the first, to keep in step.
  const Key* elements = tile.elements(row < tile.rows() ? row : 0);
  Sorter sorter(tile.n(), threadIdx.x / kWarp - first_warp, warps,
                shared + layout.exchange + first_warp * Sorter::kExchangeBytes,
                shared + layout.counters + first_warp * Sorter::kCounterBytes);

#pragma unroll 1
  for (int shift = 0;; shift += Sorter::kChunkBits) {
    if (shift == 0 || layout.exchange == 0) tile.load();
    if (shift >= 8 * sizeof(Key)) break;
    sorter.sort_by([&](uint32_t position) { return codec.encode(elements[position]) >> shift; });
    __syncthreads();
  }
  uint16_t* order = reinterpret_cast<uint16_t*>(shared + layout.order);
  sorter.for_each([&](int rank, int position) { order[row * tiling.order_pitch + rank] = position; });
  __syncthreads();
  tile.store(order);
}

template <int kItems>
std::optional<Layout> lay_out(const Tiling& tiling, int key_bytes, int warps) {
  const int elements = tiling.element_bytes(key_bytes);
  const int exchange = tiling.rows() * warps * BlockSort<kItems>::kExchangeBytes;
  const int counters = tiling.rows() * warps * BlockSort<kItems>::kCounterBytes;
  const Layout keeping{elements, elements + exchange, elements, elements + exchange + counters};
  if (keeping.bytes <= max_shared_bytes()) return keeping;
  const int overlaid = std::max(elements, exchange);
  const Layout reloading{0, overlaid, overlaid, overlaid + std::max(counters, tiling.order_bytes())};
  if (reloading.bytes <= max_shared_bytes()) return reloading;
  return std::nullopt;
}

template <class Key, int kItems>
bool launch_radix(const Sort& p, Stream stream) {
  const int64_t warps = ceil_div(p.n, BlockSort<kItems>::kWarpItems);
  if (warps > kMaxWarps) return false;
  for (int rows = rows_per_tile(p, 1, kMaxWarps / warps); rows > 0; rows /= 2) {
    const Tiling tiling(p, rows, p.n);
    if (const auto layout = lay_out<kItems>(tiling, sizeof(Key), warps)) {
      launch(radix_sort_kernel<Key, kItems>, {tiling.tiles(), int(tiling.rows() * warps * kWarp), layout->bytes},
             stream, tiling, KeyCodec<Key>(p.type, p.descending), int(warps), *layout);
      return true;
    }
  }
  return false;
}

}  // namespace

bool sort_by_block_radix(const Sort& p, Stream stream) {
  return with_word(p.type.bytes, [&]<class Key>(Key) {
    if (tune_radix_items == 32) return launch_radix<Key, 32>(p, stream);
    return ((tune_radix_items ? tune_radix_items == 8 : p.rows() <= multiprocessors()) && launch_radix<Key, 8>(p, stream)) ||
           launch_radix<Key, 16>(p, stream) || launch_radix<Key, 32>(p, stream);
  });
}

}  // namespace gatherops
