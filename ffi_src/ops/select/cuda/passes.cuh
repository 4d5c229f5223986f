// The steps of a radix select that looks for several ranks at once. A pass counts the candidates (see
// `Ranges`) by their next digit, and then shrinks each range to the bins that hold a wanted rank. The ranges
// share the bins of one histogram, so a digit is shorter the more ranges there are.
//
// The whole block calls each function. It has a power of two of threads, and kBinsPerThread bins for each.
#pragma once

#include "engines/scan/cuda/block_scan.cuh"
#include "ops/select/cuda/kernels.cuh"

namespace gatherops::selecting {

constexpr int kChunk = kItems * kWarp;  // adjacent elements that a warp loads at a time

// The histogram has one more bin, for the keys that are no candidates. That is cheaper than a branch for
// each.
GATHEROPS_HD constexpr int histogram_bytes(int threads) {
  return (threads * kBinsPerThread + 4) * sizeof(uint32_t);
}

// What a pass reads: a part of a row, or a list of keys that an earlier pass kept.
template <class Key>
struct Source {
  const Key* data;
  int64_t stride;
  uint32_t n;
  bool holds_keys;
};

// Where a pass keeps the candidates that it meets. `*count`, in shared memory, ends above the capacity if
// they do not fit.
template <class Key>
struct List {
  Key* keys;
  uint32_t capacity;  // zero if nothing is to be kept
  uint32_t* count;
};

// The digit of a pass.
template <class Key>
struct Digit {
  using W = KeyWord<Key>;
  static constexpr int kKeyBits = 8 * sizeof(Key);

  int bits, shift;
  W known;  // a mask of the bits above it

  __device__ explicit Digit(const Ranges<W>& ranges) {
    const int open_bits = kKeyBits - ranges.known_bits;
    bits = min(open_bits, __clz(ranges.count - 1) - __clz(blockDim.x * kBinsPerThread - 1));
    shift = open_bits - bits;
    known = ranges.known_bits ? ~W{0} << open_bits : 0;
  }

  __device__ uint32_t of(W key) const { return uint32_t(key >> shift) & ((1u << bits) - 1); }
};

// A barrier must follow.
template <class Key>
__device__ __forceinline__ void start_ranges(Ranges<KeyWord<Key>>& ranges, const Select& p,
                                             const SelectRow<Key>& row) {
  if (threadIdx.x < Select::kMaxRanks) {
    ranges.places[threadIdx.x] = threadIdx.x < p.count ? row.rank(threadIdx.x) : 0;
    ranges.lows[threadIdx.x] = ranges.firsts[threadIdx.x] = ranges.owners[threadIdx.x] = 0;
  }
  if (threadIdx.x == 0) ranges.known_bits = 0, ranges.count = 1, ranges.candidates = p.n;
}

// A barrier must follow.
__device__ __forceinline__ void clear_histogram(uint32_t* histogram) {
#pragma unroll
  for (int i = 0; i < kBinsPerThread / 4; ++i)
    reinterpret_cast<uint4*>(histogram)[i * blockDim.x + threadIdx.x] = {};
}

// Loads the elements at first, first + kWarp and so on, and returns how many of them the source has.
template <class Key>
__device__ __forceinline__ int load_keys(const Source<Key>& source, const KeyCodec<Key>& codec,
                                         uint32_t first, KeyWord<Key> (&keys)[kItems]) {
  const int own = min((source.n - first + kWarp - 1) / kWarp, kItems);
  const Key* from = source.data + first * source.stride;
  if (source.stride == 1) {
#pragma unroll
    for (int i = 0; i < kItems; ++i) keys[i] = i < own ? from[i * kWarp] : 0;
  } else {
#pragma unroll
    for (int i = 0; i < kItems; ++i, from += kWarp * source.stride) keys[i] = i < own ? *from : 0;
  }
  if (source.holds_keys) return own;
  // The branches are the same, but the compiler then tests the dtype once and not for each key.
  if (codec.is_float()) {
#pragma unroll
    for (int i = 0; i < kItems; ++i) keys[i] = codec.encode(keys[i]);
  } else {
#pragma unroll
    for (int i = 0; i < kItems; ++i) keys[i] = codec.encode(keys[i]);
  }
  return own;
}

// Adds the source's candidates to the histogram and to the list. It ends with a barrier.
template <class Key>
__device__ __forceinline__ void count_candidates(const Source<Key>& source, const KeyCodec<Key>& codec,
                                                 const Ranges<KeyWord<Key>>& ranges, uint32_t* histogram,
                                                 const List<Key>& list) {
  using W = KeyWord<Key>;
  const Digit<Key> digit(ranges);
  const uint32_t spare_bin = blockDim.x * kBinsPerThread, num_ranges = ranges.count;
  bool keeps = list.capacity > 0;
  for (uint32_t chunk = threadIdx.x / kWarp * kChunk; chunk < source.n; chunk += blockDim.x * kItems) {
    W keys[kItems];
    const int own = load_keys(source, codec, chunk + lane_index(), keys);
    if (digit.known == 0 && chunk + kChunk <= source.n) {
#pragma unroll
      for (int i = 0; i < kItems; ++i) atomicAdd(histogram + uint32_t(keys[i] >> digit.shift), 1);
      continue;
    }
    uint32_t first_bins[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) first_bins[i] = spare_bin;
#pragma unroll 1
    for (uint32_t range = 0; range < num_ranges; ++range) {
      const W low = ranges.lows[range];
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        if (((keys[i] ^ low) & digit.known) == 0) first_bins[i] = range << digit.bits;
      }
    }
    if (own < kItems) {
#pragma unroll
      for (int i = 0; i < kItems; ++i) first_bins[i] = i < own ? first_bins[i] : spare_bin;
    }
    uint32_t found = 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) found += first_bins[i] != spare_bin;
    if (!__any_sync(kAllLanes, found)) continue;
#pragma unroll
    for (int i = 0; i < kItems; ++i)
      atomicAdd(histogram + min(first_bins[i] + digit.of(keys[i]), spare_bin), 1);
    if (!keeps) continue;

    const uint32_t through = warp_scan(found);
    uint32_t end = lane_index() == kWarp - 1 ? atomicAdd(list.count, through) : 0;
    const uint32_t start = __shfl_sync(kAllLanes, end, kWarp - 1);
    keeps = start + __shfl_sync(kAllLanes, through, kWarp - 1) <= list.capacity;
    if (!keeps) continue;
    uint32_t place = start + through - found;
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (first_bins[i] != spare_bin) list.keys[place++] = keys[i];
    }
  }
  __syncthreads();
}

// Ends a pass: moves each of the `count` ranks into the bin that holds it, and clears the histogram. It ends
// with a barrier.
template <class Key>
__device__ __forceinline__ void narrow(Ranges<KeyWord<Key>>& ranges, int count, uint32_t* histogram) {
  using W = KeyWord<Key>;
  struct Bin {
    uint32_t index, before, size;
  };
  __shared__ Bin bins[Select::kMaxRanks];

  uint32_t sum = 0;
  const uint32_t* own = histogram + threadIdx.x * kBinsPerThread;
#pragma unroll
  for (int i = 0; i < kBinsPerThread / 4; ++i) {
    // Neighbouring lanes start at different vectors, and so in different banks.
    const uint4 four = reinterpret_cast<const uint4*>(own)[(i + threadIdx.x / 2) % (kBinsPerThread / 4)];
    sum += four.x + four.y + four.z + four.w;
  }
  const uint32_t before = block_scan(sum).before;
  for (int i = 0; i < count; ++i) {
    // The warp of the thread whose bins hold the rank scans those bins.
    const uint32_t place = ranges.places[i], holder = __ballot_sync(kAllLanes, place - before < sum);
    if (!holder) continue;
    const int lane = __ffs(holder) - 1;
    const uint32_t index = (threadIdx.x - lane_index() + lane) * kBinsPerThread + lane_index();
    const uint32_t size = lane_index() < kBinsPerThread ? histogram[index] : 0;
    const uint32_t start =
        __shfl_sync(kAllLanes, before, lane) + warp_scan(size, Plus{}, kBinsPerThread) - size;
    if (place - start < size) bins[i] = {index, start, size};
  }
  __syncthreads();

  clear_histogram(histogram);
  if (threadIdx.x < kWarp) {
    const Digit<Key> digit(ranges);
    const bool has_rank = threadIdx.x < count;
    const Bin bin = bins[has_rank ? threadIdx.x : 0];
    const W low = ranges.lows[bin.index >> digit.bits] | W{bin.index & ((1u << digit.bits) - 1)}
                                                             << digit.shift;
    // The first rank in each bin stands for its new range.
    const uint32_t leaders =
        __ballot_sync(kAllLanes, __ffs(__match_any_sync(kAllLanes, bin.index)) - 1 == threadIdx.x);
    uint32_t owner = 0, first = 0, candidates = 0;
    for (uint32_t left = leaders; left; left &= left - 1) {
      const Bin other = bins[__ffs(left) - 1];
      candidates += other.size;
      if (other.index < bin.index) ++owner, first += other.size;
    }
    __syncwarp();
    if (has_rank) ranges.places[threadIdx.x] += first - bin.before, ranges.owners[threadIdx.x] = owner;
    if (leaders >> threadIdx.x & 1) ranges.lows[owner] = low, ranges.firsts[owner] = first;
    if (threadIdx.x == 0) {
      ranges.known_bits += digit.bits;
      ranges.count = __popc(leaders);
      ranges.candidates = candidates;
    }
  }
  __syncthreads();
}

struct Unit {
  uint32_t index;   // of the item that holds it
  uint32_t offset;  // among the units of that item
};

// Each of `n` items holds size_of(index) units. Finds unit number `target`, which must exist. It ends with a
// barrier.
template <class SizeOf>
__device__ __forceinline__ Unit find_unit(uint32_t n, uint32_t target, SizeOf size_of) {
  __shared__ Unit found;
  for (uint32_t tile = 0; tile < n; tile += blockDim.x * kItems) {
    const uint32_t first = tile + threadIdx.x / kWarp * kChunk + lane_index();
    uint32_t sum = 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const uint32_t index = first + i * kWarp, size = size_of(min(index, n - 1));
      sum += index < n ? size : 0;
    }
    const BlockScan<uint32_t> scan = block_scan(sum);
    if (__any_sync(kAllLanes, target - scan.before < sum)) {
      uint32_t left = target - __shfl_sync(kAllLanes, scan.before, 0);
      for (uint32_t index = first; index < first + kChunk; index += kWarp) {
        const uint32_t size = index < n ? size_of(index) : 0, total = warp_sum(size);
        if (left < total) {
          const uint32_t offset = left - (warp_scan(size) - size);
          if (offset < size) found = {index, offset};
          break;
        }
        left -= total;
      }
    }
    __syncthreads();
    if (target < scan.total) break;
    target -= scan.total;
  }
  return found;
}

// The element of `source` that has this key and `skipped` others with it before itself.
template <class Key>
__device__ __forceinline__ Key nth_with_key(const Source<Key>& source, const KeyCodec<Key>& codec, Key key,
                                            uint32_t skipped) {
  const auto at = [&](uint32_t i) { return source.data[i * source.stride]; };
  return at(find_unit(source.n, skipped, [&](uint32_t i) { return codec.encode(at(i)) == key; }).index);
}

// Writes the results, once each range is a single key. A zero or a NaN comes from `find(key, skipped)`, which
// the whole block calls.
template <class Key, class Find>
__device__ __forceinline__ void write_results(const SelectRow<Key>& row, const KeyCodec<Key>& codec,
                                              const Ranges<KeyWord<Key>>& ranges, int count, Find find) {
  const Key own_key = ranges.lows[ranges.owners[lane_index() < count ? lane_index() : 0]];
  const bool is_shared = lane_index() < count && codec.is_shared(own_key);
  if (threadIdx.x < count && !is_shared) row.result(threadIdx.x) = codec.decode(own_key);
  for (uint32_t left = __ballot_sync(kAllLanes, is_shared); left; left &= left - 1) {
    const int i = __ffs(left) - 1, owner = ranges.owners[i];
    const Key bits = find(Key(ranges.lows[owner]), ranges.places[i] - ranges.firsts[owner]);
    if (threadIdx.x == 0) row.result(i) = bits;
  }
}

}  // namespace gatherops::selecting
