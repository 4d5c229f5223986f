// Scoring on the CPU: the online softmax, which reads each logit from memory once, and counts on its way the
// logits that rank before the token. Short rows go side by side.
#include <atomic>

#include "engines/logits/cpu/row_group.h"
#include "ops/score/problem.h"

namespace gatherops {
namespace {

// Counts the logits from `begin` up to `end` that rank before a token.
template <FloatType kType>
int32_t count_ahead(LogitRow<kType> row, int64_t begin, int64_t end, int32_t key, int64_t token) {
  const int32_t length = end - begin, ties = clamp(token, begin, end) - begin;
  int32_t count = 0;
  if (ties == 0 || ties == length) {
    for (int32_t i = 0; i < length; ++i) count += row.key(begin + i) > key - (ties > 0);
  } else {
    for (int32_t i = 0; i < length; ++i) count += row.key(begin + i) > key - (i < ties);
  }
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
      ahead += vectorized([=] { return count_ahead(row, begin, end, key, token); });
    });
    for (int32_t part = 0; part < p.parts; ++part)
      p.write_scores(i, part, softmax, token, holder[position], ahead);
  }
}

void score_group(const ScoreTokens& p, RowGroup& group) {
  Lanes<int64_t> ids;
  Lanes<float> logits;
  LaneTokens tokens;
  for (int l = 0; l < kGroupRows; ++l) {
    const int64_t entry = p.entry(group.row(l));
    ids[l] = p.tokens[p.token_map(entry)];
    const auto chosen = [&](auto type) { return LogitRow<type()>(p.chosen, entry)[0]; };
    logits[l] = p.chosen.data ? with_logit_type(p.chosen.type, chosen)
                              : group.logits[clamp(ids[l], 0, group.n - 1)][l];
    tokens.keys[l] = group.key_of(logits[l]);
    tokens.positions[l] = clamp(ids[l], 0, group.n) - 1;  // the last of its ties that comes before it
  }
  Lanes<int32_t> ahead{};
  for (int i = 0; i < group.n; ++i)
    for_each_lane([&](int l) { ahead[l] += !tokens.precedes(l, group.keys[i][l], i); });
  group.find_softmaxes(p, [&](int l, const Softmax& softmax) {
    for (int32_t part = 0; part < p.parts; ++part)
      p.write_scores(group.first + l, part, softmax, ids[l], logits[l], ahead[l]);
  });
}

}  // namespace

void run(const ScoreTokens& p, const ThreadPool& pool) {
  if (take_path("cpu.score.short_rows", p.logits.n <= kMaxGroupedRow))
    return for_each_group(p, pool, [&](RowGroup& group) { score_group(p, group); });
  pool.for_ranges(p.rows, p.logits.n * kWeightCost, [&](int64_t begin, int64_t end) {
    with_logit_type(p.logits.type, [&](auto type) { score_rows<type()>(p, begin, end, pool); });
  });
}

}  // namespace gatherops
