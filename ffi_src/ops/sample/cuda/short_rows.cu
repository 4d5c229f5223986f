// Sampling from rows that a team of threads holds in registers. It reads the logits once, and needs no list.
//
// A small team sorts the depths of its logits, and finds the cut by the running sums of their weights. A
// larger one bisects the depths, once for each filter. The tokens after the cut become -inf. For the draw,
// the running sums of the weights go to shared memory, where each thread can search them for a random number
// of its own.
//
// It is chosen by the length of the rows alone, because it rounds its sums differently from sample.cu.
#include "ops/sample/cuda/short_rows.h"

#include "engines/logits/cuda/team_row.cuh"
#include "engines/network/cuda/network.cuh"
#include "ops/sample/filters.h"
#include "ops/sample/plan.h"

namespace gatherops::sampling {
namespace {

// The tokens above a depth stay, and so do the first of those at that depth.
struct Cut {
  uint32_t depth;
  float ties;
};

constexpr uint32_t kDeepest = kNoCut >> 32;  // the depth of -inf

template <int kItems>
class ShortRow {
 public:
  __device__ ShortRow(RowTeam<kItems> team, TeamRow<kItems>& row, const Filters& filters, FloatType type)
      : team_(team), row_(row), type_(type), max_(row.max()), weights_(filters.temperature, max_) {
    // A sort settles both filters in the first step. As a loop, the two steps share their instructions.
    const bool sorts = kItems <= kMaxLoneItems || team_sorts(team.size(), bytes_of(type));
#pragma unroll 1
    for (int step = 0; step < (sorts ? 1 : 2); ++step) {
      const bool is_on = (step == 0 && filters.top_k) || ((sorts || step == 1) && filters.has_top_p());
      if (!team.any(is_on)) continue;
      Cut cut{depth_of(max_), 1};
      if (team.any(is_on && filters.top_k != 1))
        cut = sorts ? cut_by_sorting(filters) : cut_by_bisection(filters, /*counts=*/step == 0);
      drop_after(is_on ? cut : Cut{kDeepest, 0});
    }
    if (filters.has_min_p()) {
      const float least = logit_at(depth_in(filters.min_p_cut(max_)) - 1);
#pragma unroll
      for (int i = 0; i < kItems; ++i) row.logits[i] = row.logits[i] >= least ? row.logits[i] : -kInfinity;
    }
  }

  __device__ void write(void* filtered, int64_t index) const {
    if (!is_void(max_)) {
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        if (row_.logits[i] == -kInfinity) row_.own_slot(i) = minus_infinity_bits(type_);
      }
    }
    row_.store(filtered, index);
  }

  // Leaves the running sums of the weights in the row's slots, and returns the logarithm of their total.
  // They are integers, in a unit that is a power of two and makes the total about 2^31 to 2^32.
  __device__ float accumulate() const {
    float weights[kItems], total = 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) total += weights[i] = weights_(row_.logits[i]);
    total = team_.sum(total);
    const uint32_t exponent = __float_as_uint(1.01f * total) & 0x7f800000;  // with a margin for rounding
    const float unit = __uint_as_float(((2 * 127 + 31u) << 23) - exponent);
    uint32_t through[kItems], sum = 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) through[i] = sum += __float2uint_rn(weights[i] * unit);
    const uint32_t before = team_.sum_before(sum);
#pragma unroll
    for (int i = 0; i < kItems; ++i) row_.own_slot(i) = before + through[i];
    team_.sync();
    return logf(total);
  }

  // The position at which those sums pass a random share of their total, or -1 in a void row.
  __device__ int draw(uint32_t random_bits, uint32_t n) const {
    const uint32_t total = row_.slot(n - 1), goal = (uint64_t{random_bits} * total + total / 2) >> 32;
    uint32_t position = 0;
    for (uint32_t step = (1u << (32 - __clz(n - 1))) / 2; step > 0; step /= 2) {
      if (row_.slot(min(position + step, n) - 1) <= goal) position += step;
    }
    return is_void(max_) ? -1 : int(position);
  }

  __device__ float log_weight(float logit) const { return weights_.exponent(logit) * kLn2; }

 private:
  __device__ Cut cut_by_sorting(const Filters& filters) {
    uint32_t depths[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) depths[i] = depth_of(row_.logits[i]);
    sort_in_warp(depths, team_.size());

    int kept =
        min(int(filters.top_k ? filters.top_k : kMaxTeamRow) - row_.first(), kItems);  // of this thread's
    if (team_.any(filters.has_top_p())) {
      float before[kItems], sum = 0;
#pragma unroll
      for (int i = 0; i < kItems; ++i) before[i] = sum, sum += i < kept ? weights_(logit_at(depths[i])) : 0;
      const float goal = __fmul_rn(filters.top_p, team_.sum(sum)) - team_.sum_before(sum);
      int short_of_goal = 0;
#pragma unroll
      for (int i = 0; i < kItems; ++i) short_of_goal += before[i] < goal;
      if (filters.has_top_p()) kept = min(kept, short_of_goal);
    }

    uint32_t last = 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) last = i < kept ? depths[i] : last;
    last = team_.reduce(last, [](uint32_t a, uint32_t b) { return max(a, b); });
    int ties = 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) ties += (i < kept) & (depths[i] == last);
    const Cut cut{last, float(team_.sum(ties))};
    row_.read_slots();
    return cut;
  }

  // Looks for the greatest depth above which the tokens fall short of the goal, in number or in weight.
  __device__ Cut cut_by_bisection(const Filters& filters, bool counts) const {
    float measures[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) measures[i] = counts ? 1 : weights_(row_.logits[i]);
    // The order of the additions is fixed, so more tokens never give a smaller sum.
    const auto sum_above = [&](uint32_t depth) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < kItems; ++i) sum = fmaf(row_.logits[i] > logit_at(depth), measures[i], sum);
      return team_.sum(sum);
    };
    const float goal = counts ? filters.top_k : filters.top_p * sum_above(kDeepest);
    const uint32_t last_bit = type_ == FloatType::kF32 ? 1 : type_ == FloatType::kF16 ? 1 << 13 : 1 << 16;
    uint32_t depth = 0;
    float above = 0;
#pragma unroll 1
    for (uint32_t bit = 1u << 31; bit >= last_bit; bit /= 2) {
      const uint32_t trial = min(depth | bit, kDeepest);
      if (const float sum = sum_above(trial); sum < goal) depth = trial, above = sum;
    }
    return {depth, ceilf((goal - above) / (counts ? 1 : weights_(logit_at(depth))))};
  }

  __device__ void drop_after(Cut cut) {
    const float tied = logit_at(cut.depth), next_above = logit_at(cut.depth - 1);
    float ties = 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) ties += row_.logits[i] == tied;
    float wanted = cut.ties - team_.sum_before(ties);
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const float logit = row_.logits[i];
      row_.logits[i] = logit >= (wanted > 0 ? tied : next_above) ? logit : -kInfinity;
      wanted -= logit == tied;
    }
  }

  RowTeam<kItems> team_;
  TeamRow<kItems>& row_;
  FloatType type_;
  float max_;
  Weights weights_;
};

// `shares` teams take the same distinct row, and divide the draws of its copies.
template <int kItems>
__global__ void __launch_bounds__(kTeamBlock, kItems < kMaxTeamItems ? 5 : 4)
    sample_in_teams(const __grid_constant__ Sample p, TeamShape shape, int64_t teams,
                    Divisor<uint64_t> shares) {
  const RowTeam<kItems> team(shape);
  const bool is_real = team.in_grid() < teams;
  const int64_t index = is_real ? team.in_grid() : teams - 1,
                distinct = shares.value() == 1 ? index : shares.quotient(index);
  const int64_t first_row = p.sharing.row(distinct);
  int64_t copy = (index - distinct * shares.value()) * team.size() + team.member();
  const auto random_bits_of = [&](int64_t copy) {
    return copy < p.sharing.copies() ? load_option(p.random_bits, p.sharing.row(distinct, copy)) : 0;
  };

  // All loads begin before any is waited for.
  const float temperature = load_option(p.temperature, first_row), top_p = load_option(p.top_p, first_row);
  const float min_p = load_option(p.min_p, first_row);
  const int32_t top_k = load_option(p.top_k, first_row);
  uint32_t random_bits = p.filtered ? 0 : random_bits_of(copy);
  TeamRow<kItems> row(team, p.logits, first_row, is_real);

  const ShortRow<kItems> kept(team, row, Filters(temperature, top_k, top_p, min_p, p.logits.n),
                              p.logits.type);
  if (p.filtered) return kept.write(p.filtered, first_row);
  const float log_total = kept.accumulate();
  const int64_t start = map_entry(p.logits.map, first_row) * p.logits.n;
#pragma unroll 1
  while (is_real && copy < p.sharing.copies()) {
    const int token = kept.draw(random_bits, p.logits.n);
    const int64_t at = p.sharing.row(distinct, copy);
    random_bits = random_bits_of(copy += shares.value() * team.size());
    p.tokens[at] = token;
    p.log_probs[at] = token < 0 ? kNaN : kept.log_weight(load_logit(p.logits, start + token)) - log_total;
  }
}

}  // namespace

void run_short_rows(const Sample& p, Stream stream) {
  const TeamShape shape(p.logits.n);
  const int64_t shares = teams_for_copies(p.rows, p.sharing.copies(), 1 << shape.shift, multiprocessors());
  const int64_t teams = p.rows / p.sharing.copies() * shares;
  shape.with_constant_items([&](auto items) {
    launch(sample_in_teams<items()>, {shape.blocks(teams), kTeamBlock}, stream, p, shape, teams,
           Divisor<uint64_t>(shares));
  });
}

}  // namespace gatherops::sampling
