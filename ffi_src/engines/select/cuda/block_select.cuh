// Radix select among the items that a block holds in registers, and an enumeration sort of what it picked.
// The whole block calls these functions.
#pragma once

#include "engines/select/cuda/compact.cuh"
#include "engines/select/cuda/key_order.cuh"
#include "engines/select/cuda/radix_select.cuh"

namespace gatherops::selection {

using BlockHistogram = Histogram<8, /*kPadded=*/true>;

// Each thread loads kThreadItems items from every position in `first`, and positions ascend with the threads.
// The positions of the best k items go to `picks`, in that order, and a barrier ends the call.
//
// The first call finds `range`. Later ones keep it, so their items must hold the keys that were picked
// before, and none better than the best of those. The histogram must be clear, and is left so.
template <class Key, int kLoads>
__device__ __forceinline__ void pick_best(const RowReader<Key>& row, const uint32_t (&first)[kLoads],
                                          const KeyOrder<Key>& order, uint32_t k, bool is_first_call,
                                          KeyRange<KeyWord<Key>>& range, BlockHistogram& histogram,
                                          int32_t* picks) {
  using W = KeyWord<Key>;
  constexpr int kGroupKeys = 8;
  const bool has_keys = row.has_any(first[0]);
  W keys[kLoads * kThreadItems];
  if (has_keys) {
    Items<Key> items[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) items[i] = row.load(first[i], order.worst_bits);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) order.encode(items[i], keys + i * kThreadItems);
  }
  if (is_first_call) {
    // The first k threads have k keys up to the largest of their least. If fewer threads have keys, the first
    // k keys give the bound.
    constexpr uint32_t kKeys = kLoads * kThreadItems;
    const bool are_few = k > min(blockDim.x, (row.n - 1) / kKeys + 1);
    W least = order.worst_key, bound = order.worst_key;
    if (has_keys) {
      bound = least = smallest(keys);
      if (are_few) bound = largest(keys);
    }
    if (threadIdx.x * (are_few ? kKeys : 1) >= k) bound = 0;
    range = block_hull<W>({least, bound});
  }

  RadixSelect<W, 8> search{range.low, range.high, k};
  search.template run<kWarp>(histogram, [&](auto add) {
    if (!has_keys) return;
    // After the first pass, most groups have no key in range. Testing that pays with many keys.
#pragma unroll
    for (int group = 0; group < kLoads * kThreadItems; group += kGroupKeys) {
      W nearest = ~W{0};
#pragma unroll
      for (int i = 0; i < kGroupKeys; ++i) nearest = min(nearest, keys[group + i] - search.low);
      if (kLoads > 1 && nearest >= search.high - search.low) continue;
#pragma unroll
      for (int i = 0; i < kGroupKeys; ++i) add(keys[group + i]);
    }
  });
  range.high = search.high;
  const Flags flags = has_keys ? Flags(keys, search.high, first[0]) : Flags();
  const Tally earlier = Tally().plus_packed(block_scan(flags.tally().packed()).before);
  flags.for_each_selected(earlier, search.needed, [&](uint32_t place, int i) {
    picks[place] = (i < kThreadItems ? first[0] : first[kLoads - 1] - kThreadItems * (kLoads - 1)) + i;
  });
  __syncthreads();
}

// Thread j counts the picks that come before pick j, and calls emit(that rank, position, bits).
template <int kMaxK, class Key, class Emit>
__device__ __forceinline__ void rank_picks(const RowReader<Key>& row, const int32_t* picks, int k,
                                           const KeyOrder<Key>& order, Emit emit) {
  // An entry is a key above its place among the picks, which are in input order.
  using Entry = std::conditional_t<sizeof(Key) == 8, unsigned __int128, uint64_t>;
  __shared__ alignas(16) Entry entries[kMaxK];
  const int mine = threadIdx.x;
  const Key bits = mine < k ? row.data[picks[mine]] : 0;
  const Entry entry = Entry{order.encode(bits)} << 32 | mine;
  if (mine < k) entries[mine] = entry;
  __syncthreads();
  if (mine >= k) return;
  int rank = 0;
#pragma unroll 8
  for (int other = 0; other < k; ++other) rank += entries[other] < entry;
  emit(rank, picks[mine], bits);
}

}  // namespace gatherops::selection
