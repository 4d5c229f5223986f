// gather_idx and its transposes on the CPU.
#include <vector>

#include "common/cpu_floats.h"
#include "common/cpu_picks.h"
#include "gather/problem.h"

namespace gatherops {
namespace {

// Columns that are summed at a time; their sums stay in the first-level cache.
constexpr int64_t kTileWidth = 1024;

// Lists the ids of one entry that pick each row, in increasing order.
class Pickers {
 public:
  static constexpr int64_t kEnd = -1;

  explicit Pickers(const Picks& picks) : picks_(picks), first_(picks.limit), next_(picks.count) {}

  void read(int64_t entry) {
    std::fill(first_.begin(), first_.end(), kEnd);
    for (int64_t m = picks_.count; m-- > 0;) {
      const int64_t row = picks_(entry, m);
      if (row != Picks::kNothing) next_[m] = std::exchange(first_[row], m);
    }
  }

  int64_t first(int64_t row) const { return first_[row]; }
  int64_t next(int64_t m) const { return next_[m]; }

 private:
  const Picks& picks_;
  std::vector<int64_t> first_, next_;
};

// Computes the elements [begin, end) of the result.
template <class Float>
void scatter_sum(const ScatterSum& p, int64_t begin, int64_t end) {
  using Stored = typename Float::Stored;
  Pickers pickers(p.picks);
  const int64_t entry_size = p.picks.limit * p.width;
  for_row_parts(begin, end, entry_size, [&](int64_t entry, int64_t entry_begin, int64_t entry_end) {
    pickers.read(entry);
    const Stored* updates =
        reinterpret_cast<const Stored*>(p.updates.data) + p.updates.map(entry) * p.picks.count * p.width;
    Stored* out = reinterpret_cast<Stored*>(p.out) + entry * entry_size;
    std::fill(out + entry_begin, out + entry_end, Stored{});
    for_row_parts(entry_begin, entry_end, p.width, [&](int64_t row, int64_t first, int64_t last) {
      if (pickers.first(row) == Pickers::kEnd) return;
      for (int64_t column = first; column < last; column += kTileWidth) {
        const int64_t size = std::min(kTileWidth, last - column);
        typename Float::Sum sums[kTileWidth];
        int64_t m = pickers.first(row);
        for (int64_t c = 0; c < size; ++c) sums[c] = Float::widen(updates[m * p.width + column + c]);
        while ((m = pickers.next(m)) != Pickers::kEnd) {
          for (int64_t c = 0; c < size; ++c) sums[c] += Float::widen(updates[m * p.width + column + c]);
        }
        for (int64_t c = 0; c < size; ++c) out[row * p.width + column + c] = Float::narrow(sums[c]);
      }
    });
  });
}

}  // namespace

void run(const Gather& p, const ThreadPool& pool) {
  for_picks(pool, p.batch, p.picks, p.slice_bytes, [&](auto slices, int64_t entry) {
    const std::byte* x = p.x.data + p.x.map(entry) * p.picks.limit * slices.width;
    std::byte* out = p.out + entry * p.picks.count * slices.width;
    return [=, &fill = p.fill](int64_t m, int64_t row) {
      row == Picks::kNothing ? slices.fill(out, m, fill) : slices.copy(out, m, x, row);
    };
  });
}

void run(const Scatter& p, const ThreadPool& pool) {
  zero_bytes(pool, p.out, p.batch * p.picks.limit * p.slice_bytes);
  for_picks(pool, p.batch, p.picks, p.slice_bytes, [&](auto slices, int64_t entry) {
    const std::byte* updates = p.updates.data + p.updates.map(entry) * p.picks.count * slices.width;
    std::byte* out = p.out + entry * p.picks.limit * slices.width;
    return [=](int64_t m, int64_t row) {
      if (row != Picks::kNothing) slices.copy(out, row, updates, m);
    };
  });
}

void run(const ScatterSum& p, const ThreadPool& pool) {
  const int64_t size = p.batch * p.picks.limit * p.width;
  if (size == 0) return;
  const int64_t cost = bytes_of(p.type) * (1 + ceil_div(p.picks.count, p.picks.limit));
  pool.for_ranges(size, cost, [&](int64_t begin, int64_t end) {
    with_float(p.type, [&]<class Float>(Float) { scatter_sum<Float>(p, begin, end); });
  });
}

}  // namespace gatherops
