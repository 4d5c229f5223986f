// One block's part in a pass of an LSD radix sort. It ranks its tile by one digit with a warp-level
// multisplit, and reorders the tile in shared memory, so that keys with one digit leave as a contiguous run.
#pragma once

#include <type_traits>

#include "base/key_word.h"
#include "engines/rank/cuda/instructions.cuh"
#include "engines/rank/cuda/warp_rank.cuh"
#include "engines/scan/cuda/block_scan.cuh"
#include "ops/sort/cuda/kernels.h"

namespace gatherops::sorting {

__device__ inline uint32_t digit_at(uint32_t key, int place) { return __byte_perm(key, 0, 0x4440 + place); }
__device__ inline uint32_t digit_at(uint64_t key, int place) {
  return __byte_perm(key, key >> 32, place) & 0xff;
}

// Returns a bit for each digit place in which the `differences` of any lane are not zero.
template <class Key>
__device__ uint32_t varying_places(KeyWord<Key> differences) {
  uint32_t places = 0;
  for (int place = 0; place < sizeof(Key); ++place) places |= (digit_at(differences, place) != 0) << place;
  return warp_or(places);
}

// One row of a problem's input.
template <class Key>
class InputRow {
 public:
  __device__ InputRow(const Sort& p, uint32_t row) : stride_bytes_(p.inner * sizeof(Key)) {
    const uint32_t column = row % uint32_t(p.inner);
    first_ = opaque(static_cast<const char*>(p.x) + ((row - column) * p.n + column) * sizeof(Key));
  }

  __device__ Key operator[](uint32_t position) const {
    return __ldg(reinterpret_cast<const Key*>(first_ + uint64_t{position} * stride_bytes_));
  }

 private:
  const char* first_;
  uint32_t stride_bytes_;  // fits, because rows of thousands of keys must fit in memory
};

// Turns the keys of a row back into values. Where several values have one key, it reads the input.
template <class Key>
struct ValueReader {
  InputRow<Key> x;
  KeyCodec<Key> codec;
  uint32_t last;
  Key zero, nan;  // the keys that `codec.is_shared`, in a form that needs no branch

  __device__ ValueReader(const Sort& p, uint32_t row, KeyCodec<Key> codec)
      : x(p, row), codec(codec), last(p.n - 1), zero(codec.encode(0)), nan(codec.encode(~Key{0})) {}

  __device__ Key operator()(Key key, uint32_t index, bool is_key_known = true) const {
    Key value = codec.decode(key);
    if (!is_key_known | (codec.is_float() & ((key == zero) | (key == nan)))) value = x[min(index, last)];
    return value;
  }
};

// Returns the largest key if `is_padding`. Padding starts at the end of a row, so a stable sort leaves it
// there.
template <class Key>
__device__ Key padded(Key key, bool is_padding) {
  return key | -Key{is_padding};
}

// The threads below kDigitValues each look after one digit value.
__device__ inline bool is_digit_thread() { return threadIdx.x < kDigitValues; }

// The keys of a tile that have one digit value, once they are staged.
struct DigitRun {
  uint32_t start;
  uint32_t count;
};

// A warp holds consecutive elements, 32 to an item. The block is launched with the threads and the shared
// bytes of the tile's shape.
template <class Key, bool kIndexed, int kMaxItems = TileShape::max_items(sizeof(Key))>
class RadixTile {
 public:
  // A gap after every 32 slots spreads the regular strides of ordered input over the banks.
  static constexpr int kStagingGap = 1;

  KeyWord<Key> keys[kMaxItems];
  uint32_t indices[kMaxItems];

  __device__ explicit RadixTile(TileShape shape)
      : shape_(shape), first_position_(threadIdx.x / kWarp * shape.items * kWarp + threadIdx.x % kWarp) {}

  __device__ uint32_t position(int item) const { return first_position_ + item * kWarp; }

  // The loop is unrolled, so that the items stay in registers.
  template <class F>
  __device__ __forceinline__ void for_each_item(F f) const {
#pragma unroll
    for (int first = 0; first < kMaxItems; first += TileShape::kItemStep) {
      if (first > 0 && first >= shape_.items) break;
#pragma unroll
      for (int item = first; item < first + TileShape::kItemStep; ++item) f(item);
    }
  }

  // Has `store(address, word)` write an item to a slot of the staging area.
  template <class Store>
  __device__ __forceinline__ void put(int item, uint32_t slot, Store store) const {
    if constexpr (kPaired) {
      store(staged_words() + slot, uint64_t{indices[item]} << 32 | keys[item]);
    } else {
      store(staged_words() + slot, keys[item]);
      if constexpr (kIndexed) store(staged_indices() + slot, indices[item]);
    }
  }

  // Counts the digits, `digit_of(position, key)`, and has each digit thread call `announce` with its run.
  template <class DigitOf, class Announce>
  __device__ __forceinline__ void count(DigitOf digit_of, Announce announce) const {
    uint32_t* own = counters(threadIdx.x / kWarp);
    for (int first = 0; first < kDigitValues / 4; first += kWarp) {
      reinterpret_cast<uint4*>(own)[first + threadIdx.x % kWarp] = {};
    }
    __syncwarp();
    for_each_item([&](int item) { atomicAdd(&own[digit_of(position(item), keys[item])], 1); });
    __syncthreads();
    uint32_t* of_digit = counters(0) + threadIdx.x;
    const uint32_t total = is_digit_thread() ? sum_over_warps<8>(of_digit, kDigitValues, shape_.warps) : 0;
    const uint32_t start = block_scan<kDigitValues>(total).before;
    if (is_digit_thread()) {
      announce(DigitRun{start, total});
      scan_over_warps<8>(of_digit, kDigitValues, shape_.warps, start);
    }
    __syncthreads();
  }

  // After `count`: moves the items to shared memory, in order. A block barrier must follow.
  template <class DigitOf>
  __device__ __forceinline__ void stage(DigitOf digit_of) const {
    uint32_t* own = counters(threadIdx.x / kWarp);
    for_each_item([&](int item) {
      const uint32_t digit = digit_of(position(item), keys[item]);
      const uint32_t slot = count_in_lane_order(own, digit, lanes_with_same_digit<8>(digit)) - 1;
      put(item, slot + slot / kWarp * kStagingGap, [](auto* address, auto word) { *address = word; });
    });
  }

  // Takes the items back from the staging area, where kGap slots are free after every 32.
  template <int kGap = kStagingGap>
  __device__ __forceinline__ void load_staged() {
    for_each_item([&](int item) { get<kGap>(item, keys[item], indices[item]); });
    // Keeps the compiler from holding every item's position in a register from pass to pass.
    asm volatile("" : "+r"(first_position_));
  }

  // Writes each staged element to place `target_of(position, key)` of a row of `n`, unless it is padding,
  // which lands past the end. Its value is `value_of(key, index)`. A tile that holds no indices can take them
  // from its keys, as `index_of(key)`.
  template <class TargetOf, class ValueOf, class IndexOf = std::nullptr_t>
  __device__ __forceinline__ void write_staged(RowArrays to, int64_t row, uint32_t n, TargetOf target_of,
                                               ValueOf value_of, IndexOf index_of = nullptr) const {
    using Value = decltype(value_of(0, 0));
    constexpr bool kIndexInKey = !std::is_null_pointer_v<IndexOf>;
    Value* const to_values = opaque(static_cast<Value*>(to.values) + row * n);
    int32_t* const to_indices = opaque(to.indices + row * n);
#pragma unroll 1
    for (int first = 0; first < shape_.items; first += TileShape::kItemStep) {
      KeyWord<Key> key[TileShape::kItemStep];
      uint32_t index[TileShape::kItemStep] = {}, target[TileShape::kItemStep];
#pragma unroll
      for (int i = 0; i < TileShape::kItemStep; ++i) {
        get<kStagingGap>(first + i, key[i], index[i]);
        target[i] = target_of(position(first + i), key[i]);
        if constexpr (kIndexInKey) index[i] = index_of(key[i]);
      }
      if ((kIndexed || kIndexInKey) && to.indices) {
#pragma unroll
        for (int i = 0; i < TileShape::kItemStep; ++i) {
          if (target[i] < n) to_indices[target[i]] = index[i];
        }
      }
      if (to.values) {
#pragma unroll
        for (int i = 0; i < TileShape::kItemStep; ++i) key[i] = value_of(key[i], index[i]);
#pragma unroll
        for (int i = 0; i < TileShape::kItemStep; ++i) {
          if (target[i] < n) to_values[target[i]] = key[i];
        }
      }
    }
  }

 private:
  // A key that fits moves in one word with its index.
  static constexpr bool kPaired = kIndexed && sizeof(Key) <= 4;
  using StagedWord = std::conditional_t<kPaired, uint64_t, KeyWord<Key>>;

  __device__ StagedWord* staged_words() const {
    return reinterpret_cast<StagedWord*>(counters(shape_.warps));
  }
  __device__ uint32_t* staged_indices() const {
    return reinterpret_cast<uint32_t*>(staged_words() + shape_.slots());
  }

  template <int kGap>
  __device__ __forceinline__ void get(int item, KeyWord<Key>& key, uint32_t& index) const {
    const int first = threadIdx.x / kWarp * shape_.items * (kWarp + kGap) + threadIdx.x % kWarp;
    const StagedWord word = (staged_words() + first)[item * (kWarp + kGap)];
    key = word;
    if constexpr (kPaired) index = word >> 32;
    if constexpr (kIndexed && !kPaired) index = (staged_indices() + first)[item * (kWarp + kGap)];
  }

  // These hold first a warp's count of each digit value, and then the slot of its next key with that value.
  __device__ uint32_t* counters(int warp) const {
    extern __shared__ uint4 tile_memory[];
    return reinterpret_cast<uint32_t*>(tile_memory) + warp * kDigitValues;
  }

  TileShape shape_;
  uint32_t first_position_;
};

}  // namespace gatherops::sorting
