// The steps of a radix select over more keys than registers hold, as one block takes them. It reads its tiles
// once for each pass, and once more to write the selected keys in input order.
#pragma once

#include "engines/select/cuda/compact.cuh"
#include "engines/select/cuda/key_order.cuh"
#include "engines/select/cuda/radix_select.cuh"
#include "ops/top_k/cuda/kernels.h"

namespace gatherops::topk {

// Adjacent tiles of one row's candidates, for a block of kThreads.
template <class Key, int kThreads>
struct TileRange {
  static constexpr int kTile = kThreads * kThreadItems;
  static constexpr int kDigitBits = digit_bits(sizeof(Key)), kBins = 1 << kDigitBits;
  static constexpr int kScanners = std::min(kThreads, kBins);
  using W = KeyWord<Key>;
  using Search = RadixSelect<W, kDigitBits>;

  const Candidates& candidates;
  const KeyOrder<Key>& order;
  uint32_t k;
  int64_t row_index;
  uint32_t first_tile, end_tile;

  __device__ RowReader<Key> row() const { return RowReader<Key>(candidates.level, row_index); }
  __device__ Search start_search() const { return {0, order.worst_key, k}; }

  // Calls visit(keys, position of keys[0]) once for each tile. Unless kAllWarps, warps that hold only padding
  // are left out.
  template <bool kAllWarps, class Visit>
  __device__ void for_each_tile(Visit visit) const {
    const RowReader<Key> from = row();
    for (uint32_t tile = first_tile; tile < end_tile; ++tile) {
      const uint32_t thread = tile * kThreads + threadIdx.x;
      const uint32_t first = candidates.chunks ? from.first_in_chunks(candidates.chunks + row_index * k, k,
                                                                      candidates.level.chunk_shift, thread)
                                               : from.first_of_thread(thread);
      if (!kAllWarps && !__any_sync(kAllLanes, from.has_any(first))) continue;
      W keys[kThreadItems];
      order.encode(from.load(first, order.worst_bits), keys);
      visit(keys, first);
    }
  }

  template <class Visit>
  __device__ void for_each_key(Visit visit) const {
    for_each_tile<false>([&](const W(&keys)[kThreadItems], uint32_t) {
#pragma unroll
      for (W key : keys) visit(key);
    });
  }

  static int64_t write_shared_bytes(int64_t k) { return std::min<int64_t>(k, kTile) * sizeof(uint32_t); }

  // Writes what a finished search selects. `earlier` is the tally of the row's keys before these tiles.
  __device__ void write(Search search, Tally earlier, const Selected& out) const {
    extern __shared__ uint32_t tile_picks[];
    const uint32_t ties = search.needed;
    const int64_t offset = row_index * k;
    for_each_tile<true>([&](const W(&keys)[kThreadItems], uint32_t first) {
      const Flags flags(keys, search.high, first);
      const auto scan = block_scan(flags.tally().packed());
      const uint32_t begin = earlier.selected(ties);
      flags.for_each_selected(earlier.plus_packed(scan.before), ties,
                              [&](uint32_t place, int i) { tile_picks[place - begin] = first + i; });
      __syncthreads();
      earlier = earlier.plus_packed(scan.total);
      for (uint32_t place = begin + threadIdx.x; place < earlier.selected(ties); place += kThreads) {
        const uint32_t position = tile_picks[place - begin];
        out.indices[offset + place] = position;
        if (out.values) static_cast<Key*>(out.values)[offset + place] = __ldg(row().data + position);
      }
    });
  }
};

}  // namespace gatherops::topk
