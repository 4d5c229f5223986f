// A radix select. One pass counts a row's keys by their leading bits. A second one collects the keys of the
// bins that hold a wanted rank, among which std::nth_element finds it. A bin that is too full to collect is
// split by its next bits in the same way.
#include <bit>
#include <mutex>
#include <span>
#include <vector>

#include "base/cpu/thread_pool.h"
#include "base/cpu/vectors.h"
#include "ops/select/problem.h"

namespace gatherops {
namespace {

constexpr int kChunk = 512;             // elements that are turned into bins at a time, in vectors
constexpr int kMaxDigitBits = 12;       // so that a histogram stays in the first cache
constexpr int kSpareBins = 8;           // for keys out of range; with one, each count would wait for the last
constexpr int kAlwaysCollected = 1024;  // keys; beyond that, up to a tenth of the row
constexpr int kElementCost = 16;        // as bytes copied

template <class Key>
class RowSelector {
 public:
  RowSelector(const Select& p, const ThreadPool& pool) : p_(p), pool_(pool), codec_(p.type, false) {}

  void select(const SelectRow<Key>& row) {
    x_ = &row[0];
    Wanted storage[Select::kMaxRanks];
    const std::span wanted(storage, p_.count);
    for (int i = 0; i < p_.count; ++i) wanted[i] = {row.rank(i), i};
    std::ranges::sort(wanted, {}, &Wanted::place);
    narrow(0, 8 * sizeof(Key), wanted);
    // A zero or a NaN is the one that has as many of its kind before it in the row as in the sorted row.
    int64_t position = 0, seen = 0;
    for (const Wanted* previous = nullptr; const Wanted& w : wanted) {
      if (!codec_.is_shared(w.key)) {
        row.result(w.index) = codec_.decode(w.key);
        continue;
      }
      if (previous && previous->key != w.key) position = seen = 0;
      for (; seen <= w.place; ++position) seen += codec_.encode(row[position]) == w.key;
      row.result(w.index) = row[position - 1];
      previous = &w;
    }
  }

 private:
  struct Wanted {
    uint32_t place;  // among the sorted keys that it may still be, and in the end among those equal to `key`
    int index;       // of the result
    Key key;
  };

  // The keys from `low` on fall into `bins` bins of 2^shift keys each.
  struct Digit {
    Key low;
    int shift;
    uint32_t bins;
  };

  // Calls f(keys, their bins, how many) for chunks of the row's elements from `begin` to `end`.
  template <class F>
  void for_chunks(Digit digit, int64_t begin, int64_t end, F f) const {
    Key keys[kChunk];
    uint16_t bins[kChunk];
    for (int64_t first = begin; first < end; first += kChunk) {
      const int count = std::min<int64_t>(kChunk, end - first);
      const Key* from = x_ + first * p_.inner;
      if (p_.inner > 1) {
        for (int i = 0; i < count; ++i) keys[i] = from[i * p_.inner];
        from = keys;
      }
      vectorized([=, codec = codec_, keys = &keys[0], bins = &bins[0]] {
        for (int i = 0; i < count; ++i) keys[i] = codec.encode(from[i]);
        for (int i = 0; i < count; ++i) {
          const Key bin = Key(keys[i] - digit.low) >> digit.shift;
          bins[i] = bin < digit.bins ? bin : digit.bins + i % kSpareBins;
        }
      });
      f(keys, bins, count);
    }
  }

  std::vector<uint32_t> histogram(Digit digit) {
    std::vector<uint32_t> totals;
    pool_.for_ranges(p_.n, kElementCost, [&](int64_t begin, int64_t end) {
      std::vector<uint32_t> counts(digit.bins + kSpareBins);
      for_chunks(digit, begin, end, [&](const Key*, const uint16_t* bins, int count) {
        for (int i = 0; i < count; ++i) ++counts[bins[i]];
      });
      const std::lock_guard lock(mutex_);
      if (totals.empty()) return totals.swap(counts);
      for (uint32_t bin = 0; bin < digit.bins; ++bin) totals[bin] += counts[bin];
    });
    return totals;
  }

  void collect(Digit digit, const std::vector<uint8_t>& is_collected) {
    collected_.clear();
    pool_.for_ranges(p_.n, kElementCost, [&](int64_t begin, int64_t end) {
      for_chunks(digit, begin, end,
                 [&, flags = is_collected.data()](Key* keys, const uint16_t* bins, int count) {
                   int kept = 0;
                   for (int i = 0; i < count; ++i) keys[kept] = keys[i], kept += flags[bins[i]];
                   if (kept == 0) return;
                   const std::lock_guard lock(mutex_);
                   collected_.insert(collected_.end(), keys, keys + kept);
                 });
    });
  }

  // The places ascend, and count among the collected keys.
  void pick_collected(std::span<Wanted> wanted) {
    auto unsorted = collected_.begin();
    for (Wanted& w : wanted) {
      const auto nth = collected_.begin() + w.place;
      if (nth == unsorted) std::iter_swap(nth, std::min_element(nth, collected_.end()));
      if (nth > unsorted) std::nth_element(unsorted, nth, collected_.end());
      unsorted = nth + 1;
      w.key = *nth;
      if (codec_.is_shared(w.key)) w.place = std::count(collected_.begin(), nth, w.key);
    }
  }

  // Finds the wanted keys, whose places ascend and count among the keys that differ from `low` in no more
  // than their last `open_bits` bits.
  void narrow(Key low, int open_bits, std::span<Wanted> wanted) {
    const int digit_bits = std::min({open_bits, kMaxDigitBits, int(std::bit_width<uint64_t>(p_.n))});
    const Digit digit{low, open_bits - digit_bits, 1u << digit_bits};
    const std::vector<uint32_t> counts = histogram(digit);
    std::vector<uint8_t> is_collected(digit.bins + kSpareBins);
    Wanted picks[Select::kMaxRanks];  // those in the collected bins; their indices point into `wanted`
    size_t num_picks = 0;
    uint32_t bin = 0, before = 0, total = 0;
    for (size_t first = 0, last = 0; first < wanted.size(); first = last) {
      while (before + counts[bin] <= wanted[first].place) before += counts[bin++];
      const Key start = low + (Key(bin) << digit.shift);
      for (; last < wanted.size() && wanted[last].place < before + counts[bin]; ++last) {
        wanted[last].place -= before;
        wanted[last].key = start;
      }
      if (digit.shift == 0) continue;
      if (total + counts[bin] > std::max<int64_t>(kAlwaysCollected, p_.n / 10)) {
        narrow(start, digit.shift, wanted.subspan(first, last - first));
        continue;
      }
      for (size_t i = first; i < last; ++i) picks[num_picks++] = {total + wanted[i].place, int(i)};
      is_collected[bin] = true;
      total += counts[bin];
    }
    if (num_picks == 0) return;
    collected_.reserve(total);
    collect(digit, is_collected);
    pick_collected({picks, num_picks});
    for (const Wanted& pick : std::span(picks, num_picks)) {
      wanted[pick.index].place = pick.place;
      wanted[pick.index].key = pick.key;
    }
  }

  const Select& p_;
  const ThreadPool& pool_;
  const KeyCodec<Key> codec_;
  const Key* x_ = nullptr;
  std::vector<Key> collected_;
  std::mutex mutex_;
};

}  // namespace

void run(const Select& p, const ThreadPool& pool) {
  with_word(p.type.bytes, [&]<class Key>(Key) {
    pool.for_ranges(p.rows(), kElementCost * p.n, [&](int64_t begin, int64_t end) {
      RowSelector<Key> selector(p, pool.within(p.rows()));
      for (int64_t row = begin; row < end; ++row) {
        selector.select(
            {p, row / p.inner, row % p.inner, [](const BatchMap& map, int64_t i) { return map(i); }});
      }
    });
  });
}

}  // namespace gatherops
