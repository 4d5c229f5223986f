// Chooses the CPU's sort: a sorting network for many short rows, a counting sort for long rows of 8- and
// 16-bit keys, and a radix sort for the rest. Strided rows are transposed into scratch first, and back
// afterwards.
#include <optional>

#include "base/cpu/buffer.h"
#include "engines/rank/cpu/histograms.h"
#include "engines/rank/cpu/radix.h"
#include "ops/sort/cpu/network.h"

namespace gatherops {
namespace {

// Strided rows that are copied out together, so that they use whole cache lines.
constexpr int64_t kMaxTileRows = 16;
// Transposing an element takes about as long as copying this many bytes.
constexpr int64_t kTransposeCost = 16;

// Sorts contiguous rows of one length, one after the other, in the same scratch memory.
template <class Key>
class RowSorter {
  // Keys of up to 16 bits become items only in rows that are too short for counting.
  using Item = std::conditional_t<sizeof(Key) <= 2, ShortItem, ItemOf<Key>>;

 public:
  RowSorter(int64_t n, int64_t keep, const ThreadPool& pool)
      : n_(n),
        keep_(keep),
        pool_(pool),
        counting_(sizeof(Key) <= 2 &&
                  (take_path("cpu.sort.counting", n >= kBins / 2) || n > kMaxCachedItems)),
        items_(counting_ ? 0 : sort_scratch_items(n)) {
    if (counting_) {
      histograms_.emplace(n, kBins, pool);
    } else {
      note_path(n <= kMaxCachedItems ? "cpu.sort.cached" : "cpu.sort.long");
    }
  }

  void sort(const Row<Key>& row) {
    if constexpr (sizeof(Key) <= 2) {
      if (counting_) return sort_by_counting(row);
    }
    const auto read = [&](int64_t first, int64_t count, Item* items) { row.read(first, count, items); };
    const auto write = [&](int64_t first, int64_t count, const Item* items) {
      if (first < keep_) row.write(first, std::min(count, keep_ - first), items);
    };
    sort_stream(read, write, n_, items_.data(), pool_);
  }

 private:
  static constexpr int64_t kBins = sizeof(Key) == 1 ? 1 << 8 : 1 << 16;

  // With a counter for every key, elements go straight from the input to their places in the result.
  void sort_by_counting(const Row<Key>& row) {
    histograms_->clear();
    histograms_->for_chunks([&](int64_t begin, int64_t end, uint32_t* counts) {
      for_keys(row, begin, end, [=](int64_t, Key key) { ++counts[key]; });
    });
    histograms_->counts_to_places();
    histograms_->for_chunks([&](int64_t begin, int64_t end, uint32_t* places) {
      for_keys(row, begin, end, [=, keep = keep_](int64_t i, Key key) {
        const int64_t place = places[key]++;
        if (place >= keep) return;
        if (row.indices) store_in_bin(row.indices + place, int32_t(i));
        if (row.values) row.values[place] = row.x[i];
      });
    });
  }

  // Calls visit(i, key). Keys are encoded a block ahead, where it can be done in vectors.
  template <class Visit>
  static void for_keys(const Row<Key>& row, int64_t begin, int64_t end, Visit visit) {
    vectorized([=] {
      constexpr int64_t kBlock = 1024;
      Key keys[kBlock];
      for (int64_t first = begin; first < end; first += kBlock) {
        const int64_t count = std::min(kBlock, end - first);
        for (int64_t i = 0; i < count; ++i) keys[i] = row.codec.encode(row.x[first + i]);
        for (int64_t i = 0; i < count; ++i) visit(first + i, keys[i]);
      }
    });
  }

  int64_t n_, keep_;
  const ThreadPool& pool_;
  bool counting_;
  CpuBuffer<Item> items_;
  std::optional<Histograms> histograms_;
};

template <class T>
T* advance(T* optional, int64_t offset) {
  return optional ? optional + offset : nullptr;
}

template <class Key>
void sort_contiguous(const Sort& p, int64_t keep, const ThreadPool& pool) {
  const KeyCodec<Key> codec(p.type, p.descending);
  pool.for_ranges(p.outer, p.n * kSortItemCost, [&](int64_t begin, int64_t end) {
    RowSorter<Key> sorter(p.n, keep, pool.within(p.outer));
    for (int64_t row = begin; row < end; ++row) {
      sorter.sort({codec, static_cast<const Key*>(p.x) + row * p.n,
                   advance(static_cast<Key*>(p.values), row * keep), advance(p.indices, row * keep)});
    }
  });
}

// Calls move(position, row) for a tile [length, rows], one cache line of the strided array after another.
template <class Move>
void transpose(int64_t length, int64_t rows, const ThreadPool& pool, Move move) {
  pool.for_ranges(length, rows * kTransposeCost, [&](int64_t begin, int64_t end) {
    const Move local = move;
    for (int64_t position = begin; position < end; ++position) {
      for (int64_t row = 0; row < rows; ++row) local(position, row);
    }
  });
}

// Copies tiles of neighbouring rows out, sorts them as contiguous ones, and copies the results back.
template <class Key>
void sort_strided(const Sort& p, int64_t keep, const ThreadPool& pool) {
  const KeyCodec<Key> codec(p.type, p.descending);
  // Each task has two tiles or more, so scratch memory covers at most half of the rows.
  const int64_t inner = p.inner,
                max_width = clamp(p.rows() / (2 * std::max(pool.num_threads(), 1)), 1, kMaxTileRows);
  const int64_t entry_tiles = ceil_div(inner, max_width), tiles = p.outer * entry_tiles, pairs = tiles / 2;
  const int64_t width = std::min(max_width, inner);
  // An odd number of cache lines, so that the rows of a tile do not compete for the same sets.
  const int64_t pitch = round_up(p.n, 128 / sizeof(Key)) + 64 / sizeof(Key);
  const ThreadPool& within = pool.within(pairs);

  pool.for_ranges(pairs, 2 * width * p.n * kSortItemCost, [&](int64_t begin, int64_t end) {
    RowSorter<Key> sorter(p.n, keep, within);
    const CpuBuffer<Key> x_tile(width * pitch), values_tile(p.values ? width * pitch : 0);
    const CpuBuffer<int32_t> indices_tile(p.indices ? width * pitch : 0);
    for (int64_t tile = 2 * begin; tile < (end == pairs ? tiles : 2 * end); ++tile) {
      const int64_t entry = tile / entry_tiles, column = tile % entry_tiles * width;
      const int64_t rows = std::min(width, inner - column);
      const Key* x = static_cast<const Key*>(p.x) + entry * p.n * inner + column;
      transpose(p.n, rows, within, [=, to = x_tile.data()](int64_t i, int64_t row) {
        to[row * pitch + i] = x[i * inner + row];
      });
      for (int64_t row = 0; row < rows; ++row) {
        sorter.sort({codec, x_tile.data() + row * pitch, advance(values_tile.data(), row * pitch),
                     advance(indices_tile.data(), row * pitch)});
      }
      const auto copy_back = [&](auto* result, const auto* from) {
        auto* to = result + entry * keep * inner + column;
        transpose(keep, rows, within,
                  [=](int64_t i, int64_t row) { to[i * inner + row] = from[row * pitch + i]; });
      };
      if (p.values) copy_back(static_cast<Key*>(p.values), values_tile.data());
      if (p.indices) copy_back(p.indices, indices_tile.data());
    }
  });
}

}  // namespace

void run(const SortPrefix& prefix, const ThreadPool& pool) {
  const Sort& p = prefix.sort;
  const int64_t keep = prefix.keep;
  if (take_path("cpu.sort.network", suits_network(p))) return sort_by_network(p, keep, pool);
  with_word(p.type.bytes, [&]<class Key>(Key) {
    if (p.inner == 1) return sort_contiguous<Key>(p, keep, pool);
    note_path("cpu.sort.strided");
    sort_strided<Key>(p, keep, pool);
  });
}

void run(const Sort& p, const ThreadPool& pool) { run(SortPrefix{p, p.n}, pool); }

}  // namespace gatherops
