// Stable sorts of NarrowItem or WideItem by key. They look only at the bits in which the keys differ.
#pragma once

#include <algorithm>
#include <bit>
#include <functional>

#include "common/thread_pool.h"
#include "sort/cpu_items.h"

namespace gatherops {

// The most items that fit in a core's second-level cache together with as many spare ones.
constexpr int64_t kMaxCachedItems = 1 << 16;
// Sorting an item takes about as long as copying this many bytes.
constexpr int64_t kSortItemCost = 64;

// For at most kMaxCachedItems, on one thread. Returns where the result is: `items` or `spare`.
template <class Item>
Item* sort_cached(Item* items, Item* spare, int64_t n);

// Threads call both functions side by side, with (first, count, items). No item is read again
// once its position has been written.
template <class Item>
struct ItemStream {
  std::function<void(int64_t, int64_t, Item*)> read;
  std::function<void(int64_t, int64_t, const Item*)> write;
};

// For any `n`, with two scratch arrays of that size. `second` is written only where the keys crowd together,
// and may be the array behind the stream.
template <class Item>
void sort_long(const ItemStream<Item>& stream, int64_t n, Item* first, Item* second, const ThreadPool& pool);

// For any `n`. Returns where the result is: `items` or `spare`.
template <class Item>
Item* sort_items(Item* items, Item* spare, int64_t n, const ThreadPool& pool);

// What one look at a sequence of keys tells.
template <class Key>
struct Survey {
  Key min = ~Key{0}, max = 0;
  int64_t descents = 0;  // keys that are less than the one before

  template <class Item>
  static Survey of(const Item* items, int64_t n) {
    return vectorized([=] {
      Key min = items[0].key(), max = min, descents = 0;
      for (int64_t i = 1; i < n; ++i) {
        min = std::min(min, items[i].key());
        max = std::max(max, items[i].key());
        descents += items[i].key() < items[i - 1].key();
      }
      return Survey{min, max, int64_t(descents)};
    });
  }

  void add(const Survey& other) {
    min = std::min(min, other.min);
    max = std::max(max, other.max);
    descents += other.descents;
  }

  // The width of key - min.
  int bits() const { return std::bit_width(Key(max - min)); }
};

}  // namespace gatherops
