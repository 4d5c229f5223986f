// Ranks many tokens in one row. A thread takes a tile of the tokens and sorts it. Each logit then finds its
// place among them by bisection and is counted there. A few tokens are instead compared with every logit.
#include <array>
#include <numeric>

#include "engines/logits/cpu/softmax.h"
#include "ops/score/plan.h"
#include "ops/score/problem.h"

namespace gatherops {
namespace {

constexpr int kChunk = 1024;  // logits whose keys stay in L1

using Orders = std::vector<uint64_t>;

// Calls f(begin, count, keys) for each chunk of the row.
template <FloatType kType, class F>
void for_each_chunk(LogitRow<kType> row, F f) {
  std::array<uint32_t, kChunk> keys;
  for (int64_t begin = 0; begin < row.n; begin += kChunk) {
    const int count = std::min<int64_t>(row.n - begin, kChunk);
    for (int i = 0; i < count; ++i) keys[i] = descending_key(row[begin + i]);
    f(begin, count, keys.data());
  }
}

template <FloatType kType>
std::vector<int32_t> rank_by_comparing(LogitRow<kType> row, const Orders& tokens) {
  std::vector<int32_t> ranks(tokens.size());
  vectorized([&] {
    for_each_chunk(row, [&](int64_t begin, int count, const uint32_t* keys) {
      for (size_t t = 0; t < tokens.size(); ++t) {
        const uint32_t key = tokens[t] >> 32;
        const int ties_end = clamp(uint32_t(tokens[t]) - begin, 0, count);
        int32_t ahead = 0;
        for (int i = 0; i < ties_end; ++i) ahead += keys[i] <= key;
        for (int i = ties_end; i < count; ++i) ahead += keys[i] < key;
        ranks[t] += ahead;
      }
    });
  });
  return ranks;
}

template <FloatType kType>
std::vector<int32_t> rank_by_bisection(LogitRow<kType> row, const Orders& tokens) {
  Orders sorted = tokens;
  std::sort(sorted.begin(), sorted.end());
  const uint32_t size = std::bit_ceil(tokens.size() + 1);
  sorted.resize(size, UINT64_MAX);
  std::vector<int32_t> bins(size), ranks;
  for_each_chunk(row, [&](int64_t begin, int count, const uint32_t* keys) {
    // The whole chunk takes each step together, so that no search waits for its last load.
    std::array<uint32_t, kChunk> places{};
    for (uint32_t step = size / 2; step > 0; step /= 2) {
      for (int i = 0; i < count; ++i)
        places[i] +=
            step & -uint32_t(sorted[places[i] + step - 1] <= (uint64_t{keys[i]} << 32 | (begin + i)));
    }
    for (int i = 0; i < count; ++i) ++bins[places[i]];
  });
  std::partial_sum(bins.begin(), bins.end(), bins.begin());
  for (const uint64_t token : tokens)
    ranks.push_back(bins[std::lower_bound(sorted.begin(), sorted.end(), token) - sorted.begin()]);
  return ranks;
}

template <FloatType kType>
void rank_tile(const RankTokens& p, int64_t distinct, int64_t first, int64_t last) {
  Orders tokens;
  for (int64_t copy = first; copy < last; ++copy) {
    const int64_t row = p.sharing.row(distinct, copy);
    tokens.push_back(p.order_of_token(LogitRow<kType>(p.chosen, row)[0], p.positions[row]));
  }
  const LogitRow<kType> logits(p.logits, p.sharing.row(distinct));
  const std::vector<int32_t> ranks =
      take_path("cpu.rank_tokens.comparing", last - first <= scoring::kMaxComparedTokens)
          ? rank_by_comparing(logits, tokens)
          : rank_by_bisection(logits, tokens);
  for (int64_t copy = first; copy < last; ++copy)
    p.ranks[p.sharing.row(distinct, copy)] = ranks[copy - first];
}

}  // namespace

void run(const RankTokens& p, const ThreadPool& pool) {
  const int64_t copies = p.sharing.copies(), tiles = ceil_div(copies, scoring::kCpuRankTile);
  const int64_t tile = ceil_div(copies, tiles);
  const int64_t cost = (p.logits.n + tile) * 4 * kWeightCost;
  pool.for_ranges(p.rows / copies * tiles, cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = i % tiles * tile;
      with_logit_type(p.logits.type, [&](auto type) {
        rank_tile<type()>(p, i / tiles, first, std::min(first + tile, copies));
      });
    }
  });
}

}  // namespace gatherops
