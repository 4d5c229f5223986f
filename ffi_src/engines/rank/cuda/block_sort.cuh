// A stable LSD radix sort of up to 32768 indices in shared memory, by a team of whole warps. Unlike CUB's
// BlockRadixSort it takes the team's size at launch, and skips the digits that all keys share.
//
// An item is one register, 16 bits of its key above its index, so keys of every width cost the same
// registers and shared memory: the caller supplies them 16 bits at a time.
#pragma once

#include "engines/rank/cuda/warp_rank.cuh"
#include "engines/scan/cuda/block_scan.cuh"

namespace gatherops {

// A block may hold several teams of one size. All of its threads must make the same calls. With
// kSpareWarps it holds one team, and further warps that only keep in step.
template <int kItems, bool kSpareWarps = false>
class BlockSort {
 public:
  static constexpr int kKeyBits = 16;
  static constexpr int kDigitBits = 8;
  static constexpr int kWarpItems = kItems * kWarp;
  // A team needs an exchange for each warp, and counters for each warp and one more. Both are aligned to 16.
  static constexpr int kExchangeBytes = kItems * (kWarp + 1) * sizeof(uint32_t);
  static constexpr int kCounterBytes = sizeof(uint16_t) << kDigitBits;
  static_assert(kItems % 4 == 0);

  // Starts with 0 to n - 1 in order. `warp` counts within the team; 1 <= n <= warps * kWarpItems.
  __device__ BlockSort(int n, int warp, int warps, void* exchange, void* counters)
      : n_(n),
        warp_(warp),
        warps_(warps),
        exchange_(static_cast<uint32_t*>(exchange)),
        counters_(static_cast<uint4*>(counters)) {
#pragma unroll
    for (int i = 0; i < kItems; ++i) words_[i] = place(i);
  }

  // Sorts stably by the low 16 bits of key_of(index). key_of may read the memory of `exchange`: no call
  // of it is later than the first write there. The last access to `exchange` is not followed by a barrier.
  template <class KeyOf>
  __device__ __forceinline__ void sort_by(KeyOf key_of) {
    const uint32_t first = uint32_t(key_of(0)) << kKeyBits;
    uint32_t differing = 0;
#pragma unroll
    for (int i = 0; i < kItems && !is_spare(); ++i) {
      // Padding has the largest digits and starts last, so it stays last.
      const uint32_t index = words_[i] & kIndexMask;
      const uint32_t word = uint32_t(key_of(min(index, n_ - 1))) << kKeyBits | index;
      differing |= word ^ first;
      words_[i] = index < n_ ? word : word | ~kIndexMask;
    }
#pragma unroll 1
    for (int byte = kKeyBits / 8; byte < 4; ++byte) {
      if (any_in_block(digit(differing, byte))) sort_by_digit(byte);
    }
  }

  // Instead of `sort_by`, for a full team whose threads hold the keys of their own places, in `digits`
  // digits.
  __device__ __forceinline__ void sort_by_own(const uint32_t (&keys)[kItems], int digits) {
#pragma unroll
    for (int i = 0; i < kItems; ++i) words_[i] += keys[i] << kKeyBits;
#pragma unroll 1
    for (int byte = kKeyBits / 8; byte < kKeyBits / 8 + digits; ++byte) sort_by_digit(byte);
  }

  __device__ uint32_t index(int item) const { return words_[item] & kIndexMask; }
  __device__ uint32_t key(int item) const { return words_[item] >> kKeyBits; }  // of the last sort

  // Calls f(rank, index) for this thread's items. The lanes of a warp have consecutive ranks.
  template <class F>
  __device__ __forceinline__ void for_each(F f) const {
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (place(i) < n_) f(place(i), index(i));
    }
  }

 private:
  static constexpr uint32_t kIndexMask = (1u << kKeyBits) - 1;
  static constexpr int kMaxItemsWithDigits = 16;  // more leave no registers to hold their digits too

  __device__ static int lane() { return threadIdx.x % kWarp; }
  // kRecompute gives the same value by another instruction, so that the compiler keeps no earlier one alive.
  template <bool kRecompute = false>
  __device__ static uint32_t digit(uint32_t word, int byte) {
    return __byte_perm(word, 0, (kRecompute ? 0x5550 : 0x4440) + byte);
  }
  __device__ bool is_spare() const { return kSpareWarps && warp_ >= warps_; }
  __device__ uint4* counter_row(int warp) const { return counters_ + warp * kWarp; }
  __device__ int place(int item) const { return warp_ * kWarpItems + item * kWarp + lane(); }

  __device__ __forceinline__ void sort_by_digit(int byte) {
    uint16_t* counts = reinterpret_cast<uint16_t*>(counter_row(warp_));
    if (!is_spare()) counter_row(warp_)[lane()] = {};
    __syncwarp();

    // An item's rank counts from 1 among those of its warp with its digit. Two ranks share a register.
    uint32_t ranks[kItems / 2];
#pragma unroll
    for (int i = 0; i < kItems && !is_spare(); ++i) {
      const uint32_t mine = digit(words_[i], byte);
      const uint32_t rank = count_in_lane_order(counts, mine, lanes_with_same_digit<kDigitBits>(mine));
      ranks[i / 2] = i % 2 ? ranks[i / 2] + (rank << 16) : rank;
    }
    __syncthreads();
    if (!is_spare()) scan_counters();
    __syncthreads();
    if (!is_spare()) add_lower_digits();
    __syncwarp();

    // One word of padding after every 32 spreads the regular strides of ordered input over the banks.
#pragma unroll
    for (int i = 0; i < kItems && !is_spare(); ++i) {
      const uint32_t rank = i % 2 ? ranks[i / 2] >> 16 : ranks[i / 2] & 0xffff;
      const uint32_t to = counts[digit<(kItems > kMaxItemsWithDigits)>(words_[i], byte)] + rank - 1;
      exchange_[to + to / kWarp] = words_[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems && !is_spare(); ++i)
      words_[i] = exchange_[(warp_ * kItems + i) * (kWarp + 1) + lane()];
  }

  // Turns each count into the sum of those of earlier warps, and puts the totals in the row after the last.
  // Counters are added in pairs: none reaches 2^16, so none carries into its neighbour.
  __device__ __forceinline__ void scan_counters() {
    constexpr int kPairs = kCounterBytes / sizeof(uint32_t);
#pragma unroll 1
    for (int first = warp_ * kWarp; first < kPairs; first += warps_ * kWarp) {
      uint32_t* pair = reinterpret_cast<uint32_t*>(counters_) + first + lane();
      pair[warps_ * kPairs] = scan_over_warps<4>(pair, kPairs, warps_, 0);
    }
  }

  // Adds to this warp's counters the totals of all lower digits. A lane takes eight digits.
  __device__ __forceinline__ void add_lower_digits() {
    const uint4 totals = counter_row(warps_)[lane()];
    const uint32_t halves = totals.x + totals.y + totals.z + totals.w;
    const uint32_t lane_total = (halves & 0xffff) + (halves >> 16);
    uint32_t below = warp_scan(lane_total) - lane_total;
    const auto next_pair = [&](uint32_t total) {
      const uint32_t starts = below * 0x10001 + (total << 16);
      below = (starts >> 16) + (total >> 16);
      return starts;
    };
    uint4& own = counter_row(warp_)[lane()];
    own = {own.x + next_pair(totals.x), own.y + next_pair(totals.y), own.z + next_pair(totals.z),
           own.w + next_pair(totals.w)};
  }

  int n_, warp_, warps_;
  uint32_t* exchange_;
  uint4* counters_;
  uint32_t words_[kItems];
};

}  // namespace gatherops
