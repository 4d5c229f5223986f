// An LSD radix sort in shared memory, with a team of warps for each row. Global memory is read once and
// written once, except that the longest rows are read again, from the cache, for every 16 bits of their keys.
//
// It is chosen for rows too long for the network that fit one block, unless they are so few that clusters
// win.
#include "base/paths.h"
#include "engines/rank/cuda/block_sort.cuh"
#include "ops/sort/cuda/kernels.h"
#include "ops/sort/cuda/row_tile.cuh"

namespace gatherops::sorting {
namespace {

// Offsets in shared memory, which starts with the tile's elements. If there is no room to keep them, the
// exchange overwrites them (its offset is 0), and they are loaded again whenever they are needed.
struct Layout {
  int exchange, counters, order, bytes;
};

template <class Key, int kItems>
__global__ void __launch_bounds__(kMaxBlockWarps* kWarp)
    radix_sort_kernel(const __grid_constant__ SortTiling tiling, KeyCodec<Key> codec, int warps,
                      Layout layout) {
  using Sorter = BlockSort<kItems>;
  extern __shared__ __align__(16) std::byte shared[];
  const SortTile<Key> tile(tiling, shared);
  // The shuffle tells the compiler that what follows from `warp` is the same in all lanes.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  const int row = warp / warps, first_warp = row * warps;
  // A team without a row sorts the first, to keep in step.
  const Key* elements = tile.elements(row < tile.rows() ? row : 0);
  Sorter sorter(tile.n(), warp - first_warp, warps,
                shared + layout.exchange + first_warp * Sorter::kExchangeBytes,
                shared + layout.counters + (first_warp + row) * Sorter::kCounterBytes);

  // The last turn only brings back the elements, from which the values are copied.
#pragma unroll 1
  for (int shift = 0;; shift += Sorter::kKeyBits) {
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

// Launches with the most rows in a block that shared memory allows.
template <int kItems>
bool try_with_items(const Sort& p, Stream stream) {
  const int warps = ceil_div(p.n, BlockSort<kItems>::kWarpItems);  // in a team
  for (int rows = rows_per_tile(p, multiprocessors(), 1, kMaxBlockWarps / warps); rows > 0; rows /= 2) {
    const SortTiling tiling(p, rows, p.n);
    const int elements = tiling.element_bytes(p.type.bytes);
    const int exchange = tiling.rows() * warps * BlockSort<kItems>::kExchangeBytes;
    const int counters = tiling.rows() * (warps + 1) * BlockSort<kItems>::kCounterBytes;
    const int overlaid = std::max(elements, exchange);
    const Layout keeping{elements, elements + exchange, elements, elements + exchange + counters};
    const Layout reloading{0, overlaid, overlaid, overlaid + std::max(counters, tiling.order_bytes())};
    const Layout layout = keeping.bytes <= max_shared_bytes() ? keeping : reloading;
    if (!take_path("sort.block_radix", layout.bytes <= max_shared_bytes())) continue;
    with_word(p.type.bytes, [&]<class Key>(Key) {
      launch(radix_sort_kernel<Key, kItems>, {tiling.tiles(), tiling.rows() * warps * kWarp, layout.bytes},
             stream, tiling, KeyCodec<Key>(p.type, p.descending), warps, layout);
    });
    return true;
  }
  return false;
}

}  // namespace

bool try_block_radix(const Sort& p, Stream stream) {
  if (p.n > kMaxBlockRow) return false;
  return with_items<8, 12, 16, 24, 32>(block_radix_items(p, multiprocessors()),
                                       [&](auto items) { return try_with_items<items>(p, stream); });
}

}  // namespace gatherops::sorting
