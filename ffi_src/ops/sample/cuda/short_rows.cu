// Sampling from rows that a team of threads holds in registers. It reads the logits once, and needs no list.
//
// A filter drops a token by making its logit -inf. A lone thread with few items adds up what lies before each
// of them. A team bisects the depths instead, and then counts off the ties. For the draw, the running sums of
// the weights go to shared memory, where each thread can search them for a random number of its own.
//
// It is chosen by the length of the rows alone, because it rounds its sums differently from sample.cu.
#include "ops/sample/cuda/short_rows.h"

#include "engines/logits/cuda/team_row.cuh"
#include "ops/sample/filters.h"
#include "ops/sample/plan.h"

namespace gatherops::sampling {
namespace {

// What a filter adds up over the tokens in their order: their weights, or else their number.
template <int kItems>
struct Measures {
  float of_items[kItems];

  // Over the thread's tokens above a logit. More tokens never give a smaller sum.
  __device__ float above(const float (&logits)[kItems], float bound) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) sum = fmaf(logits[i] > bound, of_items[i], sum);
    return sum;
  }
};

template <int kItems>
class ShortRow {
 public:
  __device__ ShortRow(RowTeam<kItems> team, TeamRow<kItems>& row, const Filters& filters, FloatType type)
      : team_(team), row_(row), type_(type), max_(row.max()), weights_(filters.temperature, max_) {
    // As a loop, the two filters share their instructions.
#pragma unroll 1
    for (int filter = 0; filter < 2; ++filter) {
      const bool counts = filter == 0, is_on = counts ? filters.top_k > 0 : filters.has_top_p();
      if (!team.any(is_on)) continue;
      Measures<kItems> measures;
#pragma unroll
      for (int i = 0; i < kItems; ++i) measures.of_items[i] = counts ? 1 : weights_(row.logits[i]);
      const float goal =
          counts ? filters.top_k : filters.top_p * team.sum(measures.above(row.logits, -kInfinity));
      if constexpr (kItems <= kMaxLoneItems) {
        drop_by_enumeration(measures, is_on ? goal : kInfinity);
      } else {
        drop_by_bisection(measures, is_on ? goal : kInfinity, counts);
      }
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
  // These two drop each token whose predecessors reach the goal.
  __device__ void drop_by_enumeration(const Measures<kItems>& measures, float goal) {
    float before[kItems] = {};
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
#pragma unroll
      for (int j = i + 1; j < kItems; ++j) {
        if (row_.logits[i] >= row_.logits[j]) {
          before[j] += measures.of_items[i];
        } else {
          before[i] += measures.of_items[j];
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kItems; ++i) row_.logits[i] = before[i] < goal ? row_.logits[i] : -kInfinity;
  }

  __device__ void drop_by_bisection(const Measures<kItems>& measures, float goal, bool counts) {
    // It looks for the greatest depth above which the tokens fall short of the goal.
    constexpr uint32_t kDeepest = kNoCut >> 32;
    uint32_t depth = goal <= 1 ? depth_of(max_) : kDeepest;
    float above = 0;
    if (team_.any(goal > 1 && goal < kInfinity)) {
      const uint32_t last_bit = type_ == FloatType::kF32 ? 1 : type_ == FloatType::kF16 ? 1 << 13 : 1 << 16;
      depth = 0;
#pragma unroll 1
      for (uint32_t bit = 1u << 31; bit >= last_bit; bit /= 2) {
        const uint32_t trial = min(depth | bit, kDeepest);
        const float sum = team_.sum(measures.above(row_.logits, logit_at(trial)));
        if (sum < goal) depth = trial, above = sum;
      }
    }
    const float tied = logit_at(depth), next_above = logit_at(depth - 1);
    float ties = 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) ties += row_.logits[i] == tied;
    float wanted = ceilf((goal - above) / (counts ? 1 : weights_(tied))) - team_.sum_before(uint32_t(ties));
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
__global__ void __launch_bounds__(kTeamBlock)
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
