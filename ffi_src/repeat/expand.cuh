// Finds the segment of each position in a tile of a ragged repeat's result.
//
// Each entry of the batch gets one more segment, for its padding. Laid end to end, the segments of all
// entries then cover the positions of all entries, so a tile may span any number of them. Tiles hold equally
// many positions, so a huge count unbalances nothing, and a run of zeros costs its logarithm.
#pragma once

#include "repeat/scan.cuh"

namespace gatherops {

constexpr int kSearchSlack = 128;         // segments that are cheaper to visit than to rule out
constexpr int kMaxVisitsPerPosition = 8;  // beyond this, each position searches for its segment
constexpr int kFreeVisits = 1024;
constexpr int kMaxThreadRun = 24;  // longer segments are written by a whole warp

struct RaggedLayout {
  Divisor<uint64_t> total, per_entry;  // positions and segments of an entry, with the padding
  Offsets offsets;                     // without data if each block scans all the counts itself
  uint32_t scan_limit;                 // at which such a scan stops growing
  Counts counts;
};

template <int kThreads>
class Expansion {
 public:
  // For the `n` positions from `first` on. The whole block calls this and `for_each`. Unless the layout has
  // offsets, `shared` has room for one word more than there are counts.
  __device__ Expansion(const RaggedLayout& layout, int64_t first, int n, uint32_t* shared)
      : layout_(layout), sums_(shared), first_(first), n_(n) {
    const Counts& counts = layout.counts;
    if (!layout.offsets.data) {
      scan_span<kThreads, uint32_t>(counts, 0, counts.rows * counts.segments, 0, {layout.scan_limit}, shared);
    }
    low_ = layout.total.quotient(first) * layout.per_entry.value();
    high_ = layout.total.quotient(first + n - 1) * layout.per_entry.value() + counts.segments;
    if (counts.segments > kThreads) narrow();
  }

  // Calls put(i, item_of(entry, segment)) once for each position first + i, in some thread. The padding is
  // segment number counts.segments. `item_of` is also asked about empty segments.
  template <class ItemOf, class Put>
  __device__ void for_each(ItemOf item_of, Put put) const {
    if (high_ - low_ <= kFreeVisits + kMaxVisitsPerPosition * n_) {
      visit_segments(item_of, put);
    } else {
      search_positions(item_of, put);
    }
  }

 private:
  __device__ int64_t offset(int64_t row, int64_t i) const {
    if (layout_.offsets.data) return layout_.offsets(row, i);
    const uint32_t* sums = sums_ + int(row) * int(layout_.counts.segments);
    return min(sums[i] - sums[0], uint32_t(layout_.counts.total));
  }

  // Brings low_ and high_ near the segments of the first and last position, by a warp's search for each.
  __device__ void narrow() {
    __shared__ int64_t bounds[2];
    const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    if (warp < 2) {
      const int64_t position = warp == 0 ? first_ : first_ + n_ - 1;
      const int64_t entry = layout_.total.quotient(position), target = layout_.total.remainder(position);
      const int64_t row = layout_.counts.map(entry);
      int64_t low = 0, high = layout_.counts.segments;
      while (high - low > kSearchSlack) {
        const int64_t step = uint64_t(high - low) / kWarp + 1, probe = low + lane * step;
        low += (__popc(__ballot_sync(kAllLanes, probe <= high && offset(row, probe) <= target)) - 1) * step;
        high = min(high, low + step - 1);
      }
      if (lane == 0) bounds[warp] = entry * layout_.per_entry.value() + (warp == 0 ? low : high);
    }
    __syncthreads();
    low_ = bounds[0];
    high_ = bounds[1];
  }

  template <class ItemOf, class Put>
  __device__ void visit_segments(ItemOf item_of, Put put) const {
    const Counts& counts = layout_.counts;
    const int lane = threadIdx.x % kWarp, visits = high_ - low_ + 1;
#pragma unroll 1
    for (int visit = threadIdx.x; visit - lane < visits; visit += kThreads) {
      const int64_t segment = low_ + min(visit, visits - 1);
      const int64_t entry = layout_.per_entry.quotient(segment), i = layout_.per_entry.remainder(segment);
      const auto item = item_of(entry, i);
      const int64_t row = counts.map(entry), base = entry * counts.total - first_;
      const int64_t from = offset(row, i), to = i < counts.segments ? offset(row, i + 1) : counts.total;
      const int begin = clamp(base + from, 0, n_), end = visit < visits ? clamp(base + to, 0, n_) : begin;
      const int length = end - begin;

      if (length <= kMaxThreadRun) {
        // Lanes start at different places in their runs, so that equal counts do not meet in one bank.
        int at = begin + lane * length / kWarp;
#pragma unroll 2
        for (int k = 0; k < length; ++k) {
          put(at, item);
          if (++at == end) at = begin;
        }
      }
      for (unsigned owners = __ballot_sync(kAllLanes, length > kMaxThreadRun); owners; owners &= owners - 1) {
        const int owner = __ffs(owners) - 1, run_end = __shfl_sync(kAllLanes, end, owner);
        const decltype(item) run_item = __shfl_sync(kAllLanes, item, owner);
#pragma unroll 4
        for (int at = __shfl_sync(kAllLanes, begin, owner) + lane; at < run_end; at += kWarp)
          put(at, run_item);
      }
    }
  }

  template <class ItemOf, class Put>
  __device__ void search_positions(ItemOf item_of, Put put) const {
#pragma unroll 1
    for (int at = threadIdx.x; at < n_; at += kThreads) {
      const int64_t entry = layout_.total.quotient(first_ + at),
                    target = layout_.total.remainder(first_ + at);
      const int64_t row = layout_.counts.map(entry), base = entry * layout_.per_entry.value();
      int64_t low = max(low_ - base, int64_t{0}), high = min(high_ - base, layout_.counts.segments);
      while (low < high) {
        const int64_t middle = high - (high - low) / 2;
        if (offset(row, middle) <= target) {
          low = middle;
        } else {
          high = middle - 1;
        }
      }
      put(at, item_of(entry, low));
    }
  }

  const RaggedLayout& layout_;
  const uint32_t* sums_;
  int64_t first_;
  int n_;
  int64_t low_, high_;  // the tile's segments lie between these, inclusive
};

}  // namespace gatherops
