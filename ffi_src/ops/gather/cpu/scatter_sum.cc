// The transpose of gather_idx for ids that may repeat, on the CPU. The order of the additions
// depends on the ids alone, and the time is linear in their number.
#include <vector>

#include "base/cpu/thread_pool.h"
#include "engines/sum/cpu/slice_sums.h"
#include "ops/gather/problem.h"

namespace gatherops {
namespace {

// Slices up to this width are too little work to be worth sorting by target.
constexpr int64_t kMaxNarrowWidth = 4;
// Following an id takes about as long as copying this many bytes.
constexpr int64_t kIdCost = 32;

template <class Float>
auto updates_of(const ScatterSum& p, int64_t entry) {
  return reinterpret_cast<const typename Float::Stored*>(p.updates.data) +
         p.updates.map(entry) * p.picks.count * p.width;
}

// Computes the entries [begin, end), by adding each slice to its target's sums.
template <class Float>
void sum_narrow(const ScatterSum p, int64_t begin, int64_t end) {
  const int64_t entry_size = p.picks.limit * p.width;
  std::vector<typename Float::Sum> sums(entry_size);
  for (int64_t entry = begin; entry < end; ++entry) {
    const auto* updates = updates_of<Float>(p, entry);
    const int64_t ids = p.picks.map(entry) * p.picks.count;
    for (int64_t m = 0; m < p.picks.count; ++m) {
      const int64_t target = p.picks.resolve(p.picks.ids[ids + m]);
      if (target == Picks::kNothing) continue;
      for (int64_t c = 0; c < kMaxNarrowWidth && c < p.width; ++c) {
        sums[target * p.width + c] += Float::widen(updates[m * p.width + c]);
      }
    }
    auto* out = reinterpret_cast<typename Float::Stored*>(p.out) + entry * entry_size;
    for (int64_t i = 0; i < entry_size; ++i) out[i] = Float::narrow(std::exchange(sums[i], 0));
  }
}

// For each target of one entry, a linked list of the ids that pick it, in increasing order.
class Pickers {
 public:
  static constexpr int64_t kEnd = -1;

  explicit Pickers(const Picks& picks) : picks_(picks), first_(picks.limit), next_(picks.count) {}

  void read(int64_t entry) {
    std::fill(first_.begin(), first_.end(), kEnd);
    for (int64_t m = picks_.count; m-- > 0;) {
      const int64_t target = picks_(entry, m);
      if (target != Picks::kNothing) next_[m] = std::exchange(first_[target], m);
    }
  }

  int64_t first(int64_t target) const { return first_[target]; }
  int64_t next(int64_t m) const { return next_[m]; }

 private:
  const Picks& picks_;
  std::vector<int64_t> first_, next_;
};

// Computes the elements [begin, end) of the result, target by target.
template <class Float>
void sum_wide(const ScatterSum& p, int64_t begin, int64_t end) {
  Pickers pickers(p.picks);
  const sum::SliceSums<Float> sums;
  const int64_t entry_size = p.picks.limit * p.width;
  for_row_parts(begin, end, entry_size, [&](int64_t entry, int64_t entry_begin, int64_t entry_end) {
    pickers.read(entry);
    const auto* updates = updates_of<Float>(p, entry);
    auto* out = reinterpret_cast<typename Float::Stored*>(p.out) + entry * entry_size;
    const auto sum_target = [=, &pickers, width = p.width](int64_t target, int64_t first, int64_t last) {
      if (pickers.first(target) == Pickers::kEnd)
        return void(std::fill_n(out + target * width + first, last - first, 0));
      for (int64_t column = first; column < last; column += sum::kStripWidth) {
        const auto next_slice = [&, m = pickers.first(target)]() mutable {
          return m == Pickers::kEnd ? nullptr : updates + std::exchange(m, pickers.next(m)) * width + column;
        };
        sums.add(next_slice, std::min(sum::kStripWidth, last - column), out + target * width + column);
      }
    };
    vectorized([&] { for_row_parts(entry_begin, entry_end, p.width, sum_target); });
  });
}

}  // namespace

void run(const ScatterSum& p, const ThreadPool& pool) {
  const int64_t entry_size = p.picks.limit * p.width;
  if (entry_size == 0) return;
  const int64_t entry_cost =
      (p.picks.limit + p.picks.count) * p.width * bytes_of(p.type) + p.picks.count * kIdCost;
  with_float(p.type, [&]<class Float>(Float) {
    if (take_path("cpu.scatter_sum.narrow", p.width <= kMaxNarrowWidth)) {
      return pool.for_ranges(p.batch, entry_cost,
                             [&](int64_t begin, int64_t end) { sum_narrow<Float>(p, begin, end); });
    }
    note_path("cpu.scatter_sum.wide");
    // Every task that has a part of an entry reads all of its ids, so an entry has no more parts than
    // columns.
    pool.for_ranges(p.batch * p.width, entry_cost / p.width, [&](int64_t begin, int64_t end) {
      sum_wide<Float>(p, begin * p.picks.limit, end * p.picks.limit);
    });
  });
}

}  // namespace gatherops
