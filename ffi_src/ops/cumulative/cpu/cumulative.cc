// One sequential pass over each row. Interleaved rows advance together, a strip at a time.
#include "base/cpu/thread_pool.h"
#include "ops/cumulative/problem.h"

namespace gatherops {
namespace {

constexpr int64_t kStrip = 1024;

template <class In, class Out, class Word, class Combine>
void scan(const Cumulative& p, Combine combine, const ThreadPool& pool) {
  const int64_t strips = ceil_div(p.inner, kStrip), n = p.n, step = p.reverse ? -p.inner : p.inner;
  const int64_t cost = 2 * n * std::min(p.inner, kStrip) * sizeof(Word);
  pool.for_ranges(p.outer * strips, cost, [&](int64_t begin, int64_t end) {
    const ReductionCodec<Word> codec(p.reduction, p.type);
    const In* x = reinterpret_cast<const In*>(p.x);
    Out* out = reinterpret_cast<Out*>(p.out);
    const auto advance = [&](Word& total, int64_t at) {
      total = combine(total, codec.encode(x[at]));
      out[at] = codec.decode(total);
    };
    for_row_parts(begin, end, strips, [&](int64_t entry, int64_t first_strip, int64_t last_strip) {
      for (int64_t column = first_strip * kStrip; column < last_strip * kStrip; column += kStrip) {
        int64_t at = (entry * n + (p.reverse ? n - 1 : 0)) * p.inner + column;
        if (p.inner == 1) {
          Word total = 0;
          for (int64_t i = 0; i < n; ++i, at += step) advance(total, at);
          continue;
        }
        const int64_t columns = std::min(p.inner - column, kStrip);
        Word totals[kStrip];
        std::fill_n(totals, columns, 0);
        for (int64_t i = 0; i < n; ++i, at += step) {
          for (int64_t j = 0; j < columns; ++j) advance(totals[j], at + j);
        }
      }
    });
  });
}

}  // namespace

void run(const Cumulative& p, const ThreadPool& pool) {
  with_word(p.out_bytes, [&]<class Out>(Out) {
    using Word = std::conditional_t<sizeof(Out) == 8, uint64_t, uint32_t>;
    if (p.reduction != Reduction::kSum) return scan<Out, Out, Word>(p, WordMax{}, pool);
    with_word(p.type.bytes, [&]<class In>(In) {
      if constexpr (sizeof(In) <= sizeof(Out)) scan<In, Out, Word>(p, WordSum{}, pool);
    });
  });
}

}  // namespace gatherops
