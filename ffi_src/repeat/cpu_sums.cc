// Sums of runs of rows on the CPU. The order of the additions depends on a run's length and width alone:
// long runs are halved, which also keeps the rounding error small, and threads take whole halves.
#include "common/cpu_floats.h"
#include "common/thread_pool.h"
#include "repeat/cpu_segments.h"
#include "repeat/problem.h"

namespace gatherops {
namespace {

// Columns that are summed at a time; their sums stay in the first-level cache.
constexpr int64_t kTileWidth = 512;
// The most terms that are added one after the other.
constexpr int64_t kMaxChain = 128;
// Narrow rows are added this many at a time, as one wide row, so that the additions fill vectors.
constexpr int64_t kFold = 32;
constexpr int64_t kMaxFoldedWidth = kTileWidth / kFold;
// Starting a sum takes about as long as copying this many bytes.
constexpr int64_t kRunOverhead = 64;

template <class Float>
class Adder {
 public:
  using Stored = typename Float::Stored;
  using Sum = typename Float::Sum;

  Adder(int64_t width, const ThreadPool& pool) : width_(width), pool_(pool) {}

  // Sums the columns [first, last) of `length` rows.
  void operator()(const Stored* x, int64_t length, int64_t first, int64_t last, Stored* out) const {
    if (width_ <= kMaxFoldedWidth) {
      if (length >= 2 * kFold) return add_folded(x, length, out);
      for (int64_t c = 0; c < width_; ++c) out[c] = Float::narrow(add_column(x + c, length));
      return;
    }
    for (int64_t column = first; column < last; column += kTileWidth) {
      const int64_t size = std::min(kTileWidth, last - column);
      Sum sums[kTileWidth];
      add_rows(x + column, length, width_, size, sums);
      for (int64_t c = 0; c < size; ++c) out[column + c] = Float::narrow(sums[c]);
    }
  }

 private:
  Sum add_column(const Stored* x, int64_t length) const {
    Sum sum = 0;
    for (int64_t i = 0; i < length; ++i) sum += Float::widen(x[i * width_]);
    return sum;
  }

  void add_folded(const Stored* x, int64_t length, Stored* out) const {
    const int64_t size = kFold * width_, rows = length / kFold;
    Sum sums[kTileWidth];
    add_rows(x, rows, size, size, sums);
    for (int64_t c = 0; c < length % kFold * width_; ++c) sums[c] += Float::widen(x[rows * size + c]);
    for (int64_t half = size / 2; half >= width_; half /= 2) {
      for (int64_t c = 0; c < half; ++c) sums[c] += sums[half + c];
    }
    for (int64_t c = 0; c < width_; ++c) out[c] = Float::narrow(sums[c]);
  }

  void add_rows(const Stored* x, int64_t rows, int64_t stride, int64_t size, Sum* __restrict sums) const {
    if (rows > kMaxChain) return add_halves(x, rows, stride, size, sums);
    if (rows == 0) return void(std::fill_n(sums, size, Sum{}));
    for (int64_t c = 0; c < size; ++c) sums[c] = Float::widen(x[c]);
    for (int64_t i = 1; i < rows; ++i) {
      for (int64_t c = 0; c < size; ++c) sums[c] += Float::widen(x[i * stride + c]);
    }
  }

  void add_halves(const Stored* x, int64_t rows, int64_t stride, int64_t size, Sum* sums) const {
    Sum second[kTileWidth];
    const auto add_half = [&](int64_t half) {
      if (half == 0) return add_rows(x, rows / 2, stride, size, sums);
      add_rows(x + rows / 2 * stride, rows - rows / 2, stride, size, second);
    };
    if (pool_.num_tasks(rows * size * sizeof(Stored)) > 1) {
      pool_.for_each(2, add_half);
    } else {
      add_half(0), add_half(1);
    }
    for (int64_t c = 0; c < size; ++c) sums[c] += second[c];
  }

  int64_t width_;
  const ThreadPool& pool_;
};

// Threads share the tiles of `runs` sums of `rows` rows in all. Calls task(begin, end, first, last) for the
// columns [first, last) of the sums [begin, end).
template <class Task>
void for_sums(const ThreadPool& pool, int64_t runs, int64_t rows, FloatType type, int64_t width,
              const Task& task) {
  if (runs == 0 || width == 0) return;
  const int64_t cost = (rows / runs + 1) * width * bytes_of(type) + kRunOverhead;
  if (runs >= pool.num_tasks(runs * cost)) {
    return pool.for_ranges(runs, cost, [&](int64_t begin, int64_t end) { task(begin, end, 0, width); });
  }
  const int64_t tiles = ceil_div(width, kTileWidth);
  pool.for_ranges(runs * tiles, cost / tiles, [&](int64_t begin, int64_t end) {
    for_row_parts(begin, end, tiles, [&](int64_t run, int64_t first, int64_t last) {
      task(run, run + 1, first * kTileWidth, std::min(last * kTileWidth, width));
    });
  });
}

}  // namespace

void run(const RepeatSum& p, const ThreadPool& pool) {
  const auto task = [&](int64_t begin, int64_t end, int64_t first, int64_t last) {
    with_float(p.type, [&]<class Float>(Float) {
      const auto* x = reinterpret_cast<const typename Float::Stored*>(p.x);
      auto* out = reinterpret_cast<typename Float::Stored*>(p.out);
      const Adder<Float> add(p.width, pool);
      for (int64_t i = begin; i < end; ++i)
        add(x + i * p.times * p.width, p.times, first, last, out + i * p.width);
    });
  };
  for_sums(pool, p.slices, p.slices * p.times, p.type, p.width, task);
}

void run(const SegmentSum& p, const ThreadPool& pool) {
  const Counts& counts = p.counts;
  if (counts.total == 0) {
    std::fill_n(p.out, p.batch * counts.segments * p.width * bytes_of(p.type), std::byte{});
    return;
  }
  const SegmentStarts starts(counts, pool);
  const auto task = [&](int64_t begin, int64_t end, int64_t first, int64_t last) {
    with_float(p.type, [&]<class Float>(Float) {
      using Stored = typename Float::Stored;
      const Adder<Float> add(p.width, pool);
      for_row_parts(begin, end, counts.segments,
                    [&](int64_t entry, int64_t first_segment, int64_t last_segment) {
                      const Stored* x =
                          reinterpret_cast<const Stored*>(p.x.data) + p.x.map(entry) * counts.total * p.width;
                      Stored* out = reinterpret_cast<Stored*>(p.out) + entry * counts.segments * p.width;
                      const int64_t row = counts.map(entry);
                      int64_t start = starts.start_of(row, first_segment);
                      for (int64_t i = first_segment; i < last_segment; ++i) {
                        const int64_t length = std::min(counts(row, i), counts.total - start);
                        add(x + start * p.width, length, first, last, out + i * p.width);
                        start += length;
                      }
                    });
    });
  };
  for_sums(pool, p.batch * counts.segments, p.batch * counts.total, p.type, p.width, task);
}

}  // namespace gatherops
