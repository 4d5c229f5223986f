// Scoring on the CPU: the online softmax, which reads each logit from memory once, and counts on its way the
// logits that rank before the token.
#include <atomic>

#include "engines/logits/cpu/softmax.h"
#include "ops/score/problem.h"

namespace gatherops {
namespace {

template <FloatType kType>
int32_t count_above(LogitRow<kType> row, int64_t begin, int64_t end, int32_t key) {
  int32_t count = 0;
  for (int64_t i = begin; i < end; ++i) count += row.key(i) > key;
  return count;
}

template <FloatType kType>
void score_rows(const ScoreTokens& p, int64_t first_row, int64_t last_row, const ThreadPool& pool) {
  SoftmaxFinder<kType> find_softmax(p, pool);
  for (int64_t i = first_row; i < last_row; ++i) {
    const LogitRow<kType> row(p.logits, i);
    const int64_t token = p.tokens[p.token_map(p.entry(i))];
    const LogitRow<kType> holder = p.chosen.data ? LogitRow<kType>(p.chosen, p.entry(i)) : row;
    const int64_t position = clamp(token, 0, holder.n - 1);
    const int32_t key = holder.key(position);
    std::atomic<int32_t> ahead = 0;
    const KeepSubnormals subnormals(p.temperature[p.entry(i)]);
    const Softmax softmax = find_softmax(i, [&](int64_t begin, int64_t end) {
      const int64_t ties_end = clamp(token, begin, end);
      ahead += vectorized(
          [=] { return count_above(row, begin, ties_end, key - 1) + count_above(row, ties_end, end, key); });
    });
    for (int32_t part = 0; part < p.parts; ++part)
      p.write_scores(i, part, softmax, token, holder[position], ahead);
  }
}

}  // namespace

void run(const ScoreTokens& p, const ThreadPool& pool) {
  pool.for_ranges(p.rows, p.logits.n * kWeightCost, [&](int64_t begin, int64_t end) {
    with_logit_type(p.logits.type, [&](auto type) { score_rows<type()>(p, begin, end, pool); });
  });
}

}  // namespace gatherops
