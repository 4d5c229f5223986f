// Radix select: finds the k-th smallest key. Each pass counts the keys in the range that holds the answer,
// and narrows the range to the bin in which the running total reaches k. The digit is taken from a key's
// distance to the start of the range, so a narrow range needs few passes.
#pragma once

#include <utility>

#include "engines/scan/cuda/block_scan.cuh"
#include "engines/select/cuda/minimum.cuh"

namespace gatherops::selection {

__device__ __forceinline__ int bit_width(uint32_t value) { return 32 - __clz(value); }
__device__ __forceinline__ int bit_width(uint64_t value) { return 64 - __clzll(value); }

// A block's bins, in shared memory. Bin kBins takes the keys that are out of range, which is cheaper than a
// branch for each key. With kPadded, a gap after every 32 bins spreads the regular strides of ordered input
// over the banks.
template <int kDigitBits, bool kPadded = false>
class Histogram {
 public:
  static constexpr int kBins = 1 << kDigitBits;

  // The whole block calls it, and a barrier must follow.
  __device__ void clear() {
    for (int i = threadIdx.x; i <= index(kBins); i += blockDim.x) bins_[i] = 0;
  }

  __device__ void add(uint32_t bin) { atomicAdd(&bins_[index(bin)], 1); }
  __device__ uint32_t& operator[](uint32_t bin) { return bins_[index(bin)]; }

 private:
  GATHEROPS_HD static constexpr uint32_t index(uint32_t bin) { return kPadded ? bin + bin / kWarp : bin; }

  uint32_t bins_[index(kBins) + 1];
};

// The bin in which the running total reaches the target. If none does, `count` is zero and `before` is the
// sum of all bins.
struct PivotBin {
  uint32_t bin;
  uint32_t before, count;
};

// Finds that bin. The first kScanners threads of the block call `count_of(bin)`, once for each bin. The
// whole block calls this function, which ends with a barrier and needs another between two calls.
template <int kBins, int kScanners, class CountOf>
__device__ __forceinline__ PivotBin find_pivot_bin(uint32_t target, CountOf count_of) {
  static_assert(kBins % kScanners == 0 && kScanners % kWarp == 0);
  constexpr int kPerThread = kBins / kScanners;
  __shared__ PivotBin pivot;
  const bool scans = threadIdx.x < kScanners;
  if (kScanners > kWarp || scans) {
    const uint32_t first = threadIdx.x * kPerThread;
    uint32_t counts[kPerThread], sum = 0;
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) sum += counts[i] = scans ? count_of(first + i) : 0;
    uint32_t through;
    if constexpr (kScanners == kWarp) {
      through = warp_scan(sum);
    } else {
      through = block_scan<kScanners>(sum).before + sum;
    }
    PivotBin found{0, through, 0};
    uint32_t before = through;
#pragma unroll
    for (int i = kPerThread - 1; i >= 0; --i) {
      if (before >= target) found = {first + i, before - counts[i], counts[i]};
      before -= counts[i];
    }
    if (scans && before < target && (through >= target || threadIdx.x == kScanners - 1)) pivot = found;
  }
  __syncthreads();
  return pivot;
}

// The state of one search, of which every thread that takes part holds a copy. W is uint32_t or uint64_t.
//
// When it is done, the selected keys are all those below `high`, and `needed` of those that are equal
// to it. Keys equal to `high` are never counted. That keeps padding out, and settles in one pass the rows
// whose answer is a value that fills them, such as -inf.
template <class W, int kDigitBits>
struct RadixSelect {
  static constexpr int kBins = 1 << kDigitBits;

  W low, high;      // the answer lies in [low, high]
  uint32_t needed;  // k less the number of keys below `low`
  int shift;        // log2 of the keys in a bin

  RadixSelect() = default;

  // k is at least 1.
  __device__ RadixSelect(W low, W high, uint32_t k)
      : low(low), high(high), needed(k), shift(max(bit_width(high - low - 1) - kDigitBits, 0)) {}

  __device__ bool is_done() const { return low >= high; }

  // The bin of a key in the next pass, or kBins if the key is out of range.
  __device__ uint32_t bin_of(W key) const { return key - low < high - low ? (key - low) >> shift : kBins; }

  // Ends a pass. If the bin's keys are needed to the last, the search ends early, and `high` is then just
  // above the bin and perhaps no key of the row.
  __device__ void narrow(PivotBin pivot) {
    const uint32_t left = needed - pivot.before;
    const W start = low + (W{pivot.bin} << shift), end = start + min(W{1} << shift, high - start);
    if (pivot.count == 0) {
      *this = {high, high, left};
    } else if (pivot.count == left) {
      *this = {end, end, 0};
    } else {
      *this = {start, end - 1, left};
    }
  }

  // Runs the remaining passes in one block. In each, `for_each_key(add)` calls add(key) for the thread's
  // keys. The histogram must be clear, and is left so.
  template <int kScanners, bool kPadded, class ForEachKey>
  __device__ __forceinline__ void run(Histogram<kDigitBits, kPadded>& histogram, ForEachKey for_each_key) {
    constexpr int kPerThread = kBins / kScanners;
    static_assert(!kPadded || kPerThread <= kWarp);
    while (!is_done()) {
      for_each_key([&](W key) { histogram.add(bin_of(key)); });
      __syncthreads();
      narrow(find_pivot_bin<kBins, kScanners>(needed, [&](uint32_t bin) {
        // A thread's bins have no gap between them, which the compiler would not see.
        return std::exchange((&histogram[threadIdx.x * kPerThread])[bin % kPerThread], 0);
      }));
    }
  }
};

template <class W>
struct KeyRange {
  W low, high;
};

// Returns the lowest `low` and the highest `high` of a block. The whole block calls it, and it holds one
// barrier.
template <class W>
__device__ KeyRange<W> block_hull(KeyRange<W> own) {
  __shared__ KeyRange<W> of_warp[kWarp];
  const auto warp_hull = [](KeyRange<W> r) { return KeyRange<W>{warp_min(r.low), ~warp_min(~r.high)}; };
  const unsigned lane = threadIdx.x % kWarp;
  const KeyRange<W> range = warp_hull(own);
  if (lane == 0) of_warp[threadIdx.x / kWarp] = range;
  __syncthreads();
  return warp_hull(of_warp[lane < blockDim.x / kWarp ? lane : 0]);
}

}  // namespace gatherops::selection
