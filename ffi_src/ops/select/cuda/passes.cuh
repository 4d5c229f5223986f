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
  Key* stage = nullptr;  // for a list in global memory: kChunk keys of shared memory for each warp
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
template <bool kStaged, class Key>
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
    const uint32_t total = __shfl_sync(kAllLanes, through, kWarp - 1);
    const uint32_t start = __shfl_sync(kAllLanes, lane_index() == 0 ? atomicAdd(list.count, total) : 0, 0);
    keeps = start + total <= list.capacity;
    if (!keeps) continue;
    // Each lane writes a run of its own, which would take a sector of global memory for every key.
    Key* gathered = kStaged ? list.stage + threadIdx.x / kWarp * kChunk : list.keys + start;
    uint32_t place = through - found;
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (first_bins[i] != spare_bin) gathered[place++] = keys[i];
    }
    if constexpr (kStaged) {
      __syncwarp();
#pragma unroll 1
      for (uint32_t i = lane_index(); i < total; i += kWarp) list.keys[start + i] = gathered[i];
      __syncwarp();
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

// Each of `n` items holds size_of(index) units, and lane i of every warp looks for unit number `target` if
// bit i of `lanes` is set. One thread calls found(i, the item's index, the unit's number within the item) for
// each. The units must exist. It ends with a barrier.
template <class SizeOf, class Found>
__device__ __forceinline__ void find_units(uint32_t n, uint32_t lanes, uint32_t target, SizeOf size_of,
                                           Found found) {
  for (uint32_t tile = 0; lanes && tile < n; tile += blockDim.x * kItems) {
    const uint32_t first = tile + threadIdx.x / kWarp * kChunk + lane_index();
    uint32_t sum = 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const uint32_t index = first + i * kWarp, size = size_of(min(index, n - 1));
      sum += index < n ? size : 0;
    }
    const BlockScan<uint32_t> scan = block_scan(sum);
    // A warp whose items hold some of the units goes through them again.
    uint32_t left = target - __shfl_sync(kAllLanes, scan.before, 0);
    uint32_t own = lanes & __ballot_sync(kAllLanes, left < warp_sum(sum));
    for (uint32_t index = first; own && index < first + kChunk; index += kWarp) {
      const uint32_t size = index < n ? size_of(index) : 0, total = warp_sum(size);
      const uint32_t here = own & __ballot_sync(kAllLanes, left < total);
      for (uint32_t rest = here; rest; rest &= rest - 1) {
        const int lane = __ffs(rest) - 1;
        const uint32_t offset = __shfl_sync(kAllLanes, left, lane) - (warp_scan(size) - size);
        if (offset < size) found(lane, index, offset);
      }
      own &= ~here;
      left -= total;
    }
    lanes &= __ballot_sync(kAllLanes, target >= scan.total);
    target -= scan.total;
    __syncthreads();
  }
}

// For each lane i in `lanes`, result i becomes the element of `source` that has this key and `skipped` others
// with it before itself.
template <class Key>
__device__ __forceinline__ void copy_by_key(const SelectRow<Key>& row, const Source<Key>& source,
                                            const KeyCodec<Key>& codec, Key key, uint32_t lanes,
                                            uint32_t skipped) {
  // The key is that of the zeros or that of the NaNs, each of which is a range of magnitudes.
  const Key least = codec.decode(key), extent = least ? Key(~codec.kSign) - least : 0;
  const auto at = [&](uint32_t i) { return __ldg(source.data + i * source.stride); };
  find_units(
      source.n, lanes, skipped,
      [&](uint32_t i) { return Key((at(i) & Key(~codec.kSign)) - least) <= extent; },
      [&](int lane, uint32_t i, uint32_t) { row.result(lane) = at(i); });
}

// Writes the results, once each range is a single key. For zeros and for NaNs, the whole block calls
// copy(key, lanes, skipped) instead, with the arguments of `copy_by_key`.
template <class Key, class Copy>
__device__ __forceinline__ void write_results(const SelectRow<Key>& row, const KeyCodec<Key>& codec,
                                              const Ranges<KeyWord<Key>>& ranges, int count, Copy copy) {
  const uint32_t rank = lane_index() < count ? lane_index() : 0, owner = ranges.owners[rank];
  const Key own_key = ranges.lows[owner];
  const bool is_shared = lane_index() < count && codec.is_shared(own_key);
  if (threadIdx.x < count && !is_shared) row.result(threadIdx.x) = codec.decode(own_key);
  for (uint32_t left = __ballot_sync(kAllLanes, is_shared); left;) {
    const Key key = ranges.lows[ranges.owners[__ffs(left) - 1]];
    const uint32_t lanes = left & __ballot_sync(kAllLanes, own_key == key);
    copy(key, lanes, ranges.places[rank] - ranges.firsts[owner]);
    left &= ~lanes;
  }
}

}  // namespace gatherops::selecting
