// Sorts the k selected elements of each row in one block, by interpolation: the best of a row come from a
// narrow part of its distribution. It reads their positions and their values once, and writes the results.
//
// It is chosen when k is too large to rank by enumeration, and fits a block.
#include "engines/rank/cuda/range_sort.cuh"
#include "ops/top_k/cuda/kernels.h"

namespace gatherops::topk {
namespace {

using Shape = RangeSortShape;
constexpr int kMaxThreads = 1024;

// Offsets in shared memory, which starts with the elements.
struct Layout {
  int threads, positions, work, order, bytes;

  // A tail is densest at its start, and more threads have more bins. Many rows leave no room for them.
  explicit Layout(const TopK& p) {
    const int items = p.rows <= multiprocessors() ? 2 : Shape::kItems / 2;
    const int slots = round_up(p.k, Shape::kGroup);
    threads = clamp(round_up(ceil_div(p.k, items), kWarp), 2 * kWarp, kMaxThreads);
    positions = slots * p.type.bytes;
    work = positions + slots * sizeof(int32_t);
    order = work + Shape::work_bytes(threads);
    bytes = order + Shape::order_bytes(threads);
  }
};

template <class Key>
__global__ void __launch_bounds__(kMaxThreads)
    sort_selected_kernel(TopK p, KeyCodec<Key> codec, const int32_t* selected, Layout layout) {
  extern __shared__ __align__(16) std::byte shared[];
  Key* const elements = reinterpret_cast<Key*>(shared);
  int32_t* const positions = reinterpret_cast<int32_t*>(shared + layout.positions);
  uint16_t* const order = reinterpret_cast<uint16_t*>(shared + layout.order);
  const Shape shape;
  const uint32_t k = p.k;
  const int64_t offset = int64_t{blockIdx.x} * k;
  const Key* const x = static_cast<const Key*>(p.x) + blockIdx.x * p.n;
  shape.for_each_group(k, [&](int, uint32_t slot) {
    int32_t from[Shape::kGroupItems];
#pragma unroll
    for (int i = 0; i < Shape::kGroupItems; ++i) from[i] = selected[offset + min(slot + i * kWarp, k - 1)];
#pragma unroll
    for (int i = 0; i < Shape::kGroupItems; ++i) {
      elements[slot + i * kWarp] = __ldg(x + from[i]);
      positions[slot + i * kWarp] = from[i];
    }
  });
  RangeSort<Key>(shape, elements, k, codec, shared + layout.work, order).run();
  for (uint32_t rank = threadIdx.x; rank < k; rank += blockDim.x) {
    static_cast<Key*>(p.values)[offset + rank] = elements[order[rank]];
    p.indices[offset + rank] = positions[order[rank]];
  }
}

}  // namespace

bool fits_sort_selected(const TopK& p) {
  if (p.type.bytes < 4 || p.k > kMaxThreads * Shape::kItems / 2) return false;
  return Layout(p).bytes <= (p.type.bytes == 4 ? shared_room(sort_selected_kernel<uint32_t>)
                                               : shared_room(sort_selected_kernel<uint64_t>));
}

void sort_selected(const TopK& p, const int32_t* selected, Stream stream) {
  const Layout layout(p);
  with_wide_word(p.type.bytes, [&]<class Key>(Key) {
    launch(sort_selected_kernel<Key>, {p.rows, layout.threads, layout.bytes}, stream, p,
           KeyCodec<Key>(p.type, p.largest), selected, layout);
  });
}

}  // namespace gatherops::topk
