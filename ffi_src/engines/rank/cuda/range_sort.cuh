// A stable sort, by one block, of keys that come from a narrow part of a distribution, where they lie almost
// evenly. It is an interpolation sort: a key's place between the least and the greatest gives its bin, of
// which there are more than keys. Atomics fill the bins in any order, and a key then counts the few of its
// bin that come before it. So the cost does not depend on the width of the keys.
//
// If ties or clumps crowd a bin, a radix sort takes over, on the bits in which the keys differ.
#pragma once

#include <bit>
#include <type_traits>
#include <utility>

#include "engines/rank/cuda/block_sort.cuh"
#include "engines/rank/cuda/instructions.cuh"

namespace gatherops {

// A block sorts up to kItems slots for each of its threads.
struct RangeSortShape {
  static constexpr int kItems = 16;
  static constexpr int kGroupItems = 4;
  static constexpr int kGroup = kGroupItems * kWarp;  // adjacent slots that one warp takes together

  // The compiler cannot see through `thread`, so a loop around the sort does not make it keep addresses in
  // registers. The shuffle tells it that what follows from `warp` is the same in all lanes.
  __device__ RangeSortShape() {
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    warp = __shfl_sync(kAllLanes, thread / kWarp, 0);
  }

  uint32_t thread, warp;

  // The two arrays in shared memory. Both are aligned to 16.
  static constexpr int work_bytes(int threads) { return threads / kWarp * BlockSort<kItems>::kExchangeBytes; }
  static constexpr int order_bytes(int threads) { return threads * kItems * sizeof(uint16_t); }

  // Calls f(first item, its slot) for the thread's groups that begin below n. Further items are kWarp apart.
  template <class F>
  __device__ __forceinline__ void for_each_group(uint32_t n, F f) const {
#pragma unroll
    for (int item = 0; item < kItems; item += kGroupItems) {
      const uint32_t first = warp * kGroup + item * blockDim.x;
      if (first >= n) break;
      f(item, first + thread % kWarp);
    }
  }

  // Calls f(item, slot) for all of those groups' slots, some of which may be n or more.
  template <class F>
  __device__ __forceinline__ void for_each_slot(uint32_t n, F f) const {
    for_each_group(n, [&](int item, uint32_t slot) {
#pragma unroll
      for (int i = 0; i < kGroupItems; ++i) f(item + i, slot + i * kWarp);
    });
  }
};

// Keys have 4 or 8 bytes, and the block has at least two warps.
template <class Key>
class RangeSort : RangeSortShape {
 public:
  // There is at least one element, and the last is repeated to the end of its group. A thread need only see
  // those in its own slots yet.
  __device__ RangeSort(RangeSortShape shape, const Key* elements, uint32_t n, KeyCodec<Key> codec, void* work,
                       uint16_t* order)
      : RangeSortShape(shape),
        elements_(elements),
        n_(n),
        codec_(codec),
        work_(static_cast<uint32_t*>(work)),
        order_(order) {}

  // Leaves the slot of each rank in `order`, and ends with a barrier. Unless `is_stable`, elements with the
  // same bits may come in any order.
  __device__ __forceinline__ void run(bool is_stable = true) {
    clear_bins();
    find_range();
    // Keys with 16 bits of their own are full of ties, and take only two digits.
    const bool may_lie_apart =
        shared_bits_ + 16 < 8 * sizeof(Key) && range_ >> shared_bits_ >= n_ / kMaxMeanTies;
    if (may_lie_apart && interpolate(is_stable)) return;
    sort_by_digits();
  }

 private:
  static constexpr int kSlotBits = 14;
  static constexpr uint32_t kSlotMask = (1u << kSlotBits) - 1;
  static constexpr uint32_t kMaxBin = 32, kMaxMeanTies = 8;
  static constexpr uint32_t kMinTiedBin = 8;  // keys that all differ seldom fill a bin so far
  static constexpr int kBinVectors = 3;       // of a thread; an odd number spreads the threads over the banks

  __device__ Key key(uint32_t slot) const { return codec_.encode(elements_[slot]); }

  __device__ __forceinline__ void find_range() {
    struct Summary {
      Key low = ~Key{0}, high = 0;
      Key ones = 0, zeros = 0;  // the bits at which some key has one

      __device__ Summary over_warp() const {
        return {warp_min(low), ~warp_min(~high), warp_or(ones), warp_or(zeros)};
      }
    } own;
    __shared__ Key of_warps[4][kWarp];
    for_each_group(n_, [&](int item, uint32_t slot) {
      encode_all<kGroupItems, kWarp>(codec_, elements_ + slot, keys_ + item);
#pragma unroll
      for (int i = item; i < item + kGroupItems; ++i) {
        own = {min(own.low, keys_[i]), max(own.high, keys_[i]), own.ones | keys_[i], own.zeros | ~keys_[i]};
      }
    });
    own = own.over_warp();
    const uint32_t lane = thread % kWarp, other = lane < blockDim.x / kWarp ? lane : 0;
    if (lane == 0)
      of_warps[0][warp] = own.low, of_warps[1][warp] = own.high, of_warps[2][warp] = own.ones,
      of_warps[3][warp] = own.zeros;
    __syncthreads();
    const Summary all =
        Summary{of_warps[0][other], of_warps[1][other], of_warps[2][other], of_warps[3][other]}.over_warp();
    low_ = all.low;
    range_ = all.high - all.low;
    shared_bits_ = __ffsll((all.ones & all.zeros) | KeyCodec<Key>::kSign) - 1;
  }

  // A bin's counter holds first its size from bit 16 on. After the scan it holds its size in the top byte,
  // and the offset of its words in the lower half.
  __device__ uint4* own_bins() const { return reinterpret_cast<uint4*>(work_) + kBinVectors * thread; }
  __device__ uint32_t& at_offset(uint32_t bytes) const {
    return *reinterpret_cast<uint32_t*>(reinterpret_cast<std::byte*>(work_) + bytes);
  }

  __device__ void clear_bins() const {
#pragma unroll
    for (int i = 0; i < kBinVectors; ++i) own_bins()[i] = {};
  }

  // Returns the bitwise or of the sizes of the thread's bins. A barrier must follow.
  __device__ __forceinline__ uint32_t scan_bins() const {
    uint4 bins[kBinVectors];
    uint32_t sum = 0, all = 0;
#pragma unroll
    for (int i = 0; i < kBinVectors; ++i) {
      const uint4 four = bins[i] = own_bins()[i];
      sum += four.x + four.y + four.z + four.w;
      all |= four.x | four.y | four.z | four.w;
    }
    uint32_t offset = block_scan(sum >> 14).before;
    const auto next = [&](uint32_t counter) {
      return (counter << 8) + std::exchange(offset, offset + (counter >> 14));
    };
#pragma unroll
    for (int i = 0; i < kBinVectors; ++i) {
      own_bins()[i] = {next(bins[i].x), next(bins[i].y), next(bins[i].z), next(bins[i].w)};
    }
    return all >> 16;
  }

  // How the keys are spread: a key's bin is the upper half of its distance times `scale`, and its place
  // within the bin the lower half.
  struct Spread {
    uint32_t distances[kItems] = {};  // they never fall as the keys rise
    uint32_t scale;
    bool is_exact;  // whether different keys differ above the product's low kSlotBits
  };

  __device__ __forceinline__ Spread spread() const {
    using Float = std::conditional_t<sizeof(Key) == 8, double, float>;
    constexpr int kDropped = 8 * sizeof(Key) - 32;
    const uint32_t bins = blockDim.x * kBinVectors * 4;
    Spread spread;
    if (codec_.is_float() && codec_.encode(0) - low_ <= range_) {
      // Half of all keys stand for tiny numbers, so around zero it is the values that lie evenly. If the
      // scale is not finite, the distances still never fall: the conversion saturates, and takes NaN to zero.
      const Float first = std::bit_cast<Float>(codec_.decode(low_));
      const Float scale = Float(0x1p32) / (std::bit_cast<Float>(codec_.decode(low_ + range_)) - first);
      for_each_slot(n_, [&](int item, uint32_t slot) {
        spread.distances[item] =
            __float2uint_rz(float((std::bit_cast<Float>(elements_[slot]) - first) * scale));
      });
      spread.scale = bins;
      spread.is_exact = false;
      return spread;
    }
    const int shift = sizeof(Key) == 8 ? __clzll(range_ | 1) : __clz(range_ | 1);
    const auto top_bits = [&](Key distance) -> uint32_t { return distance << shift >> kDropped; };
    for_each_slot(n_, [&](int item, uint32_t) { spread.distances[item] = top_bits(keys_[item] - low_); });
    spread.scale = __fdividef(0x1p32f * (bins - 1), top_bits(range_ | 1));  // a bin is left for the rounding
    spread.is_exact = shift >= kDropped && uint64_t{spread.scale} << (shift - kDropped) > kSlotMask;
    return spread;
  }

  // A bin holds a word for each key: the key's place within the bin, as a fraction, above its slot.
  __device__ __forceinline__ bool interpolate(bool is_stable) {
    const Spread spread = this->spread();
    // A place is first a rank of arrival above the offset of a counter. Then it is that counter, with the
    // rank in its free byte.
    uint32_t words[kItems] = {}, places[kItems] = {};
    for_each_slot(n_, [&](int item, uint32_t slot) {
      const uint32_t distance = spread.distances[item], offset = __umulhi(distance, spread.scale) * 4;
      words[item] = (distance * spread.scale & ~kSlotMask) | slot;
      places[item] = atomicAdd(&at_offset(offset), slot < n_ ? 1u << 16 : 0) + offset;
    });
    __syncthreads();
    const uint32_t sizes = scan_bins();
    const bool has_ties = any_in_block(sizes >= kMinTiedBin);
    if (has_ties && any_in_block(sizes >= kMaxBin)) return false;
    for_each_slot(n_, [&](int item, uint32_t slot) {
      places[item] = slot < n_ ? __byte_perm(at_offset(places[item] & 0xffff), places[item], 0x3610) : 0;
    });
    __syncthreads();
    for_each_slot(n_, [&](int item, uint32_t) {
      const uint32_t place = places[item];
      if (place >= 2 << 24) at_offset((place & 0xffff) + 4 * __byte_perm(place, 0, 0x4442)) = words[item];
    });
    __syncthreads();
    if (has_ties && !is_stable && spread.is_exact && order_by_arrival(words, places)) return true;
    const auto write_order = [&](auto is_exact) {
      for_each_group(n_, [&](int item, uint32_t slot) {
        uint32_t ranks[kGroupItems];
        rank_in_bins<is_exact>(words + item, places + item, ranks);
#pragma unroll
        for (int i = 0; i < kGroupItems; ++i) {
          if (places[item + i]) order_[ranks[i]] = slot + i * kWarp;
        }
      });
    };
    spread.is_exact ? write_order(std::true_type{}) : write_order(std::false_type{});
    __syncthreads();
    return true;
  }

  // If each bin holds copies of one key, they need no ranking. Returns whether that is so.
  __device__ __forceinline__ bool order_by_arrival(const uint32_t* words, const uint32_t* places) const {
    // NaNs share a key though their bits differ. So do zeros, around which no spread is exact.
    if (codec_.is_shared(low_) || codec_.is_shared(low_ + range_)) return false;
    uint32_t differences = 0;
    for_each_slot(n_, [&](int item, uint32_t slot) {
      const uint32_t place = places[item];
      if (place >= 2 << 24) differences |= at_offset(place & 0xffff) ^ words[item];
      if (place) order_[(place & 0xffff) / 4 + __byte_perm(place, 0, 0x4442)] = slot;
    });
    return !any_in_block(differences > kSlotMask);
  }

  // Ranks a group's words. Unless kIsExact, keys are looked up where their fractions are equal.
  template <bool kIsExact>
  __device__ __forceinline__ void rank_in_bins(const uint32_t* words, const uint32_t* places,
                                               uint32_t* ranks) const {
    uint32_t addresses[kGroupItems], through[kGroupItems], largest = 0;
#pragma unroll
    for (int i = 0; i < kGroupItems; ++i) {
      addresses[i] = __cvta_generic_to_shared(work_) + (places[i] & 0xffff);
      through[i] = ranks[i] = (places[i] & 0xffff) / 4;
      largest = max(largest, places[i]);
    }
    largest = warp_max(largest);
    uint32_t others[kGroupItems] = {};
    const auto count = [&](int i, uint32_t ahead, uint32_t least_place) {
      if constexpr (kIsExact) {
        asm volatile(
            "{ .reg .pred p; setp.ge.u32 p, %3, %4; @p ld.shared.u32 %1, [%2];"
            "  setp.lt.and.u32 p, %1, %5, p; @p add.u32 %0, %0, 1; }"
            : "+r"(ranks[i]), "+r"(others[i])
            : "r"(addresses[i] + 4 * ahead), "r"(places[i]), "r"(least_place), "r"(words[i])
            : "memory");
      } else {
        asm volatile(
            "{ .reg .pred p, q; setp.ge.u32 p, %4, %5; @p ld.shared.u32 %2, [%3];"
            "  setp.lt.and.u32 q, %2, %6, p; @q add.u32 %0, %0, 1;"
            "  setp.le.and.u32 q, %2, %7, p; @q add.u32 %1, %1, 1; }"
            : "+r"(ranks[i]), "+r"(through[i]), "+r"(others[i])
            : "r"(addresses[i] + 4 * ahead), "r"(places[i]), "r"(least_place), "r"(words[i] & ~kSlotMask),
              "r"(words[i] | kSlotMask)
            : "memory");
      }
    };
    // A key that is alone in its bin has written no word.
#pragma unroll
    for (int i = 0; i < 3 * kGroupItems; ++i)
      count(i % kGroupItems, i / kGroupItems, max(i / kGroupItems + 1, 2) << 24);
#pragma unroll 1
    for (uint32_t least_place = 4 << 24; least_place <= largest; least_place += 2 << 24) {
#pragma unroll
      for (int i = 0; i < kGroupItems; ++i) count(i, 3, least_place);
#pragma unroll
      for (int i = 0; i < kGroupItems; ++i) {
        count(i, 4, least_place + (1 << 24));
        addresses[i] += 8;
      }
    }
    if constexpr (!kIsExact) {
#pragma unroll
      for (int i = 0; i < kGroupItems; ++i) {
        if (through[i] > ranks[i] + 1) ranks[i] += rank_by_key(words[i], places[i]);
      }
    }
  }

  // The rank of a word among those of its bin that have the same fraction.
  __device__ __forceinline__ uint32_t rank_by_key(uint32_t word, uint32_t place) const {
    const Key own = key(word & kSlotMask);
    uint32_t rank = 0;
#pragma unroll 1
    for (uint32_t j = 0; j < place >> 24; ++j) {
      const uint32_t other = at_offset((place & 0xffff) + 4 * j);
      if ((other ^ word) > kSlotMask) continue;
      const Key its = key(other & kSlotMask);
      rank += its == own ? other < word : its < own;
    }
    return rank;
  }

  __device__ __forceinline__ void sort_by_digits() {
    using Sorter = BlockSort<kItems, /*kSpareWarps=*/true>;
    Sorter sorter(n_, warp, (n_ + Sorter::kWarpItems - 1) / Sorter::kWarpItems, work_, order_);
#pragma unroll 1
    for (int shift = shared_bits_; shift < 8 * sizeof(Key) && range_ >> shift; shift += Sorter::kKeyBits) {
      sorter.sort_by([&](uint32_t slot) { return (key(slot) - low_) >> shift; });
    }
    sorter.for_each([&](int rank, int slot) { order_[rank] = slot; });
    __syncthreads();
  }

  const Key* elements_;
  uint32_t n_;
  KeyCodec<Key> codec_;
  uint32_t* work_;
  uint16_t* order_;
  Key low_, range_;
  int shared_bits_;  // low bits in which all keys agree, as those of floats that were once narrower
  Key keys_[kItems] = {};
};

}  // namespace gatherops
