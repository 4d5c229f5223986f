// Sorts a row of any length with one block and no scratch. Only positions are sorted, and keys are looked up
// in the input, so shared memory holds more elements than in the other sorts. A row that fits this window is
// radix sorted at once. A longer one keeps its positions in the results, and a bitonic network runs over its
// half windows, in which to compare two of them is to sort them together. That takes n log^2 n steps.
//
// It is the last resort: on sm_75 for rows that fit neither a block nor their scratch, and for those parts of
// a split row to which an unlucky sample gave a length that the sample sort has no room for.
#include "base/paths.h"
#include "engines/rank/cuda/block_sort.cuh"
#include "ops/sort/cuda/kernels.h"
#include "ops/sort/cuda/sample_sort/steps.h"

namespace gatherops::sorting {
namespace {

constexpr int kItems = 16, kWarps = 24, kThreads = kWarps * kWarp;
using Sorter = BlockSort<kItems, /*kSpareWarps=*/true>;
constexpr uint32_t kHalf = kThreads * kItems / 2;
constexpr int kSharedBytes = kWarps * Sorter::kExchangeBytes + (kWarps + 1) * Sorter::kCounterBytes;
static_assert(kSharedBytes <= 64 << 10 && 2 * kHalf >= kMaxRowWithoutScratch);

// Sorts the n elements of `x` from `offset` on, which lie p.inner apart, into the same places of the results.
// Their indices are their positions, or else what `given_indices` has for them. Without indices, a row beyond
// the window keeps its positions in the values, which must then have 4 or 8 bytes.
template <class Key>
__device__ void sort_row(const Sort& p, KeyCodec<Key> codec, const Key* x, const int32_t* given_indices,
                         int64_t offset, uint32_t n) {
  extern __shared__ __align__(16) std::byte shared[];
  Key* const values = static_cast<Key*>(p.values);
  const auto at = [&](uint32_t place) { return offset + place * p.inner; };
  const uint32_t halves = (n + kHalf - 1) / kHalf, warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);

  const auto sort_together = [&](uint32_t low, uint32_t high, bool is_first_step, bool is_last_step) {
    const uint32_t count = min(n - low * kHalf, kHalf) + (high < halves ? min(n - high * kHalf, kHalf) : 0);
    const auto place_of = [&](uint32_t slot) { return slot + (slot < kHalf ? low : high - 1) * kHalf; };
    const auto position_of = [&](uint32_t slot) -> uint32_t {
      if (is_first_step) return place_of(slot);
      return p.indices ? p.indices[at(place_of(slot))] : values[at(place_of(slot))];
    };
    Sorter sorter(count, warp, (count + Sorter::kWarpItems - 1) / Sorter::kWarpItems, shared,
                  shared + kWarps * Sorter::kExchangeBytes);
    // Positions break ties, so they are the lowest digits. In the first step they are in order already.
#pragma unroll 1
    for (int shift = is_first_step ? 0 : -32; shift < 8 * int{sizeof(Key)}; shift += Sorter::kKeyBits) {
      sorter.sort_by([&](uint32_t slot) -> uint32_t {
        const uint32_t position = position_of(slot);
        return shift < 0 ? position >> (shift + 32) : codec.encode(x[at(position)]) >> shift;
      });
    }
    uint32_t positions[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) positions[i] = position_of(min(sorter.index(i), count - 1));
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const uint32_t slot = warp * Sorter::kWarpItems + i * kWarp + lane_index(), position = positions[i];
      if (slot >= count) break;
      const int64_t to = at(place_of(slot));
      if (p.indices) p.indices[to] = is_last_step && given_indices ? given_indices[at(position)] : position;
      if (values) values[to] = is_last_step ? x[at(position)] : Key(position);
    }
    __syncthreads();
  };

  // Each merge begins by pairing mirrored halves, so every comparison sends the smaller elements down, and
  // the halves beyond the end of the row can be left out.
  for (uint32_t size = 2; size == 2 || size / 2 < halves; size *= 2) {
    for (uint32_t distance = size / 2; distance > 0; distance /= 2) {
      for (uint32_t low = 0; low < halves; ++low) {
        const uint32_t high = low ^ (distance == size / 2 ? size - 1 : distance);
        if (low < high) sort_together(low, high, size == 2, size >= halves && distance == 1);
      }
    }
  }
}

template <class Key>
__global__ void __launch_bounds__(kThreads) sort_rows(Sort p, KeyCodec<Key> codec) {
  const int64_t column = blockIdx.x % p.inner;
  sort_row(p, codec, static_cast<const Key*>(p.x), nullptr, (blockIdx.x - column) * p.n + column, p.n);
}

template <class Key>
__global__ void __launch_bounds__(kThreads)
    sort_parts(Sort p, KeyCodec<Key> codec, SamplePlan plan, SampleArrays arrays) {
  const Part part = arrays.parts[blockIdx.x];
  if (plan.has_room_for(part.n)) return;
  sort_row(p, codec, static_cast<const Key*>(arrays.elements), arrays.indices, part.offset, part.n);
}

}  // namespace

void sort_in_place(const Sort& p, Stream stream) {
  note_path("sort.in_place");
  with_word(p.type.bytes, [&]<class Key>(Key) {
    launch(sort_rows<Key>, {p.rows(), kThreads, kSharedBytes}, stream, p,
           KeyCodec<Key>(p.type, p.descending));
  });
}

void sort_misfit_parts(const Sort& p, const SamplePlan& plan, const SampleArrays& arrays, Stream stream) {
  with_wide_word(p.type.bytes, [&]<class Key>(Key) {
    launch(sort_parts<Key>, {plan.parts, kThreads, kSharedBytes}, stream, p,
           KeyCodec<Key>(p.type, p.descending), plan, arrays);
  });
}

}  // namespace gatherops::sorting
