// Top-k on the CPU, by a threshold. The row is divided into small groups, and the k-th least of their minima
// bounds the k-th least key. Fewer than k groups hold keys below that bound, so whatever the data, few
// candidates pass it, and only they are sorted. The bound itself is a top-k of the minima.
// The row is read once, and again where a minimum is within the bound. A k too large for groups takes the
// sort.
#include <array>
#include <vector>

#include "base/cpu/buffer.h"
#include "engines/rank/cpu/radix.h"
#include "ops/top_k/problem.h"

namespace gatherops {
namespace {

// A block is [depth, kLanes] keys, and its columns are the groups.
template <class Key>
constexpr int64_t kLanes = sizeof(Key) == 1 ? 32 : 16;
constexpr int64_t kMaxDepth = 16;
// With shallower groups, the candidates would take more memory than a sort of narrow keys.
template <class Key>
constexpr int64_t kMinDepth = std::max<int64_t>(8 / sizeof(Key), 2);
// With this many groups for each result, few groups hold two results, so the bound is nearly exact.
constexpr int64_t kGroupsPerResult = 2;
// Keys that are compared with the bound at a time, each for one bit of a mask.
constexpr int64_t kMaskBits = 64;
// For this many rows this short, the sort's network is quicker than the work that a threshold takes for each.
constexpr int64_t kMinNetworkRows = 8;
constexpr int64_t kMaxNetworkRow = 64;

// The depth of the groups, or 1 if they would not save work.
template <class Key>
int64_t depth_of(int64_t n, int64_t k) {
  return clamp(n / round_up(kGroupsPerResult * k, kLanes<Key>), 1, kMaxDepth);
}

template <class Key>
void find_minima(const Key* x, KeyCodec<Key> codec, int64_t blocks, int64_t depth, Key* minima) {
  vectorized([=]() mutable {
    for (int64_t block = 0; block < blocks; ++block, minima += kLanes<Key>) {
      Key least[kLanes<Key>];
      std::fill_n(least, kLanes<Key>, Key(~Key{0}));
      for (int64_t i = 0; i < depth; ++i, x += kLanes<Key>) {
#pragma GCC unroll 4
        for (int lane = 0; lane < kLanes<Key>; ++lane)
          least[lane] = std::min(least[lane], codec.encode(x[lane]));
      }
      std::copy_n(least, kLanes<Key>, minima);
    }
  });
}

// Bit i is set where the key of x[i] is at most `bound`. count <= kMaskBits.
template <class Key>
uint64_t mask_of(const Key* x, int64_t count, KeyCodec<Key> codec, Key bound) {
  // Each half is found in 32-bit lanes, of which vectors hold twice as many.
  static constexpr int64_t kHalf = kMaskBits / 2;
  static constexpr auto kBits = [] {
    std::array<uint32_t, kHalf> bits{};
    for (int i = 0; i < kHalf; ++i) bits[i] = uint32_t{1} << i;
    return bits;
  }();
  const auto half = [=](int64_t first, int64_t size) -> uint64_t {
    uint32_t mask = 0;
#pragma GCC unroll 4
    for (int64_t i = 0; i < size; ++i) mask |= kBits[i] & -uint32_t(codec.encode(x[first + i]) <= bound);
    return mask;
  };
  if (count == kMaskBits) return half(0, kHalf) | half(kHalf, kHalf) << kHalf;
  return half(0, std::min(count, kHalf)) | half(kHalf, count - kHalf) << kHalf;
}

template <class Key>
Key least_of_block(const Key* minima) {
  Key least = ~Key{0};
#pragma GCC unroll 4
  for (int lane = 0; lane < kLanes<Key>; ++lane) least = std::min(least, minima[lane]);
  return least;
}

// Lists, in order, the first k keys that are at most `bound` and all later ones below it: a later tie has k
// keys ahead of it. Returns their number.
template <class Key>
int64_t find_candidates(const Key* x, int64_t n, int64_t k, KeyCodec<Key> codec, int64_t depth,
                        const Key* minima, Key bound, ItemOf<Key>* candidates) {
  const int64_t found = vectorized([=]() mutable {
    const int64_t block_size = depth * kLanes<Key>;
    int64_t count = 0;
    for (int64_t block = 0; block < n; block += block_size, minima += kLanes<Key>) {
      // The keys after the last whole block have no minima.
      const int64_t end = std::min(block + block_size, n);
      if (end - block == block_size && least_of_block(minima) > bound) continue;
      for (int64_t first = block; first < end; first += kMaskBits) {
        const int64_t size = std::min(kMaskBits, end - first);
        for (uint64_t mask = mask_of(x + first, size, codec, bound); mask != 0;) {
          const int64_t index = first + std::countr_zero(mask);
          candidates[count++] = {x[index], uint32_t(index)};
          mask &= mask - 1;
          if (count != k) continue;
          if (bound-- == 0) return count;
          mask &= mask_of(x + first, size, codec, bound);
        }
      }
    }
    return count;
  });
  vectorized([=] {
    for (int64_t i = 0; i < found; ++i)
      candidates[i] = {codec.encode(candidates[i].key()), candidates[i].index()};
  });
  return found;
}

// Selects from rows of one length, one after the other, in the same scratch memory.
template <class Key>
class Selector {
  using Item = ItemOf<Key>;

 public:
  Selector(int64_t n, int64_t k, const ThreadPool& pool) : k_(k), pool_(pool) {
    int64_t minima = 0;
    for (int64_t depth; (depth = depth_of<Key>(n, k)) > 1;) {
      const int64_t blocks = n / (depth * kLanes<Key>);
      levels_.push_back({n, depth, blocks, minima});
      // Keys below the bound, in groups and after the last block, and k ties.
      capacity_ = std::max(capacity_, std::min(n, depth * (k + kLanes<Key>)+k));
      n = blocks * kLanes<Key>;
      minima += n;
    }
    capacity_ = std::max(capacity_, n);
    minima_ = CpuBuffer<Key>(minima);
    items_ = CpuBuffer<Item>(2 * capacity_);
  }

  // Returns at least k items, sorted, the first k of which are the least of x.
  const Item* select(const Key* x, KeyCodec<Key> codec, size_t level = 0) {
    Item *items = items_.data(), *spare = items + capacity_;
    const auto [n, depth, blocks, offset] = levels_[level];
    Key* minima = minima_.data() + offset;
    const int64_t block_size = depth * kLanes<Key>, groups = blocks * kLanes<Key>;
    if (pool_.num_tasks(n * sizeof(Key)) == 1) {
      find_minima(x, codec, blocks, depth, minima);
    } else {
      pool_.for_ranges(blocks, block_size * sizeof(Key), [&, depth = depth](int64_t begin, int64_t end) {
        find_minima(x + begin * block_size, codec, end - begin, depth, minima + begin * kLanes<Key>);
      });
    }

    const KeyCodec<Key> identity({sizeof(Key), false, 0}, false);
    const Item* least_minima;
    if (level + 1 < levels_.size()) {
      least_minima = select(minima, identity, level + 1);
    } else {
      Row<Key>{identity, minima, nullptr, nullptr}.read(0, groups, items);
      least_minima = sort_items(items, spare, groups, pool_);
    }
    const Key bound = least_minima[k_ - 1].key();
    return sort_items(items, spare, find_candidates(x, n, k_, codec, depth, minima, bound, items), pool_);
  }

 private:
  // The row, or the minima of the level before.
  struct Level {
    int64_t n, depth, blocks;
    int64_t offset;  // of its own minima
  };

  int64_t k_, capacity_ = 0;
  const ThreadPool& pool_;
  std::vector<Level> levels_;
  CpuBuffer<Key> minima_{0};
  CpuBuffer<Item> items_{0};
};

template <class Key>
void select_rows(const TopK& p, const ThreadPool& pool) {
  const KeyCodec<Key> codec(p.type, p.largest);
  const int64_t row_cost = p.n * sizeof(Key) + (4 * p.k + kLanes<Key>)*kSortItemCost;
  pool.for_ranges(p.rows, row_cost, [&](int64_t begin, int64_t end) {
    Selector<Key> selector(p.n, p.k, pool.within(p.rows));
    for (int64_t i = begin; i < end; ++i) {
      const Row<Key> row{codec, static_cast<const Key*>(p.x) + i * p.n, static_cast<Key*>(p.values) + i * p.k,
                         p.indices + i * p.k};
      row.write(0, p.k, selector.select(row.x, codec));
    }
  });
}

}  // namespace

void run(const TopK& p, const ThreadPool& pool) {
  with_word(p.type.bytes, [&]<class Key>(Key) {
    const bool prefers_network = p.n <= kMaxNetworkRow && p.rows >= kMinNetworkRows;
    if (take_path("cpu.top_k.threshold", depth_of<Key>(p.n, p.k) >= kMinDepth<Key> && !prefers_network)) {
      return select_rows<Key>(p, pool);
    }
    note_path("cpu.top_k.sort");
    run(SortPrefix{{p.rows, p.n, 1, p.type, p.largest, p.x, p.values, p.indices, {}}, p.k}, pool);
  });
}

}  // namespace gatherops
