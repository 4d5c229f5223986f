// Reads a row of any alignment with vector loads, kThreadItems adjacent elements for each thread.
#pragma once

#include "base/cuda/launch.cuh"
#include "base/key_word.h"
#include "engines/select/chunks.h"

namespace gatherops::selection {

// The bits of kThreadItems adjacent elements.
template <class Key>
struct Items {
  static constexpr int kPerWord = sizeof(KeyWord<Key>) / sizeof(Key);
  static constexpr int kWords = kThreadItems / kPerWord;
  static constexpr int kVectors = kThreadItems * sizeof(Key) / sizeof(uint4);

  alignas(16) KeyWord<Key> words[kWords];

  __device__ uint4& vector(int i) { return reinterpret_cast<uint4*>(words)[i]; }
  __device__ Key operator[](int i) const { return words[i / kPerWord] >> (i % kPerWord * 8 * sizeof(Key)); }
};

// Returns a bit for each position from `first` on, which is clear for those that lie before the row.
__device__ __forceinline__ uint32_t from_row_start(uint32_t first) {
  return -first < kThreadItems ? ~0u << -first : ~0u;
}

// Positions are unsigned, and those before the start of a row wrap around, so that `< n` tests both ends.
template <class Key>
struct RowReader {
  const Key* data;
  uint32_t n;

  __device__ RowReader(const ChunkedRows& rows, int64_t row)
      : data(static_cast<const Key*>(rows.data) + row * rows.n), n(rows.n) {}

  // The position of the first item of a thread, when threads 0, 1, ... take the row's slots in order.
  __device__ uint32_t first_of_thread(uint32_t thread) const {
    return position_of_slot(thread * kThreadItems);
  }

  // The same when they take only the `count` listed chunks. Further threads get nothing but padding.
  __device__ uint32_t first_in_chunks(const int32_t* chunks, uint32_t count, int chunk_shift,
                                      uint32_t thread) const {
    const uint32_t listed = thread >> (chunk_shift - kItemShift);
    if (listed >= count) return n;
    return position_of_slot((uint32_t(chunks[listed]) << chunk_shift) +
                            (thread * kThreadItems & ((1 << chunk_shift) - 1)));
  }

  __device__ uint32_t position_of_slot(uint32_t slot) const {
    return slot - reinterpret_cast<uintptr_t>(data) % 16 / sizeof(Key);
  }

  // Whether any of the items from position `first` on lies in the row.
  __device__ bool has_any(uint32_t first) const {
    return first + (kThreadItems - 1) < n + (kThreadItems - 1);
  }

  // Returns the items from position `first` on, with `padding` for those outside the row.
  __device__ Items<Key> load(uint32_t first, KeyWord<Key> padding) const {
    constexpr int kPerWord = Items<Key>::kPerWord;
    Items<Key> items;
    const Key* from = data + static_cast<int32_t>(first);
    if ((first < n) & (first + kThreadItems <= n) &
        (reinterpret_cast<uintptr_t>(from) % sizeof(uint4) == 0)) {
#pragma unroll
      for (int i = 0; i < items.kVectors; ++i)
        items.vector(i) = __ldg(reinterpret_cast<const uint4*>(from) + i);
    } else {
      // This keeps the compiler from working out the address again for each element.
      asm volatile("" : "+l"(from));
      // One instruction turns several bits of a mask into predicates.
      const uint32_t inside =
          has_any(first) ? ((1u << min(n - first, kThreadItems)) - 1) & from_row_start(first) : 0;
#pragma unroll
      for (int i = 0; i < kThreadItems; ++i) {
        const KeyWord<Key> bits = inside & 1u << i ? __ldg(from + i) : padding;
        if (i % kPerWord == 0) items.words[i / kPerWord] = 0;
        items.words[i / kPerWord] += bits << (i % kPerWord * 8 * sizeof(Key));
      }
    }
    return items;
  }
};

}  // namespace gatherops::selection
