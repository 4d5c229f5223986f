// Scores and gradients of rows that a team of threads holds in registers. Each kernel reads the logits once.
//
// The scores take this way by the length of the rows alone, because it rounds its sums differently from
// score.cu. The gradient has the bits of gradient.cu.
#include "ops/score/cuda/short_rows.h"

#include "base/cuda/prefetch.cuh"
#include "engines/logits/cuda/team_row.cuh"

namespace gatherops::scoring {
namespace {

// Counts those of a thread's logits that rank before a token. Its ties do so if they are among the first
// `earlier` items.
template <int kItems>
__device__ int count_ahead(const float (&logits)[kItems], float logit, int earlier) {
  int count = 0;
  if (isnan(logit)) {
#pragma unroll
    for (int i = 0; i < kItems; ++i) count += i < earlier && isnan(logits[i]);
  } else {
#pragma unroll
    for (int i = 0; i < kItems; ++i) count += !(logits[i] <= logit) | ((logits[i] == logit) & (i < earlier));
  }
  return count;
}

template <int kItems>
__global__ void __launch_bounds__(kTeamBlock)
    score_in_teams(const __grid_constant__ ScoreTokens p, TeamShape shape) {
  const RowTeam<kItems> team(shape);
  const bool is_real = team.in_grid() < p.rows;
  const int64_t index = is_real ? team.in_grid() : p.rows - 1, entry = p.entry(index);
  const float temperature = load_option(p.temperature, entry);
  const int64_t token_entry = map_entry(p.token_map, entry);
  prefetch_l2(static_cast<const std::byte*>(p.tokens.data) + token_entry * p.tokens.bytes);
  const TeamRow<kItems> row(team, p.logits, index, is_real);
  const Softmax softmax = row.softmax(temperature);
  const int64_t token = p.tokens[token_entry];
  team.sync();
  const float logit = p.chosen.data ? load_logit(p.chosen, map_entry(p.chosen.map, entry))
                                    : widen_logit(p.logits.type, row.slot(clamp(token, 0, p.logits.n - 1)));
  const int ahead = team.sum(count_ahead(row.logits, logit, clamp(token, 0, p.logits.n) - row.first()));
#pragma unroll 1
  for (int part = team.member(); is_real && part < p.parts; part += team.size()) {
    p.write(index, part, softmax);
    p.write_scores(index, part, softmax, token, logit, ahead);
  }
}

template <int kItems>
__global__ void __launch_bounds__(kTeamBlock)
    gradient_in_teams(const __grid_constant__ SoftmaxGradient p, TeamShape shape) {
  const RowTeam<kItems> team(shape);
  const bool is_real = team.in_grid() < p.rows;
  const int64_t index = is_real ? team.in_grid() : p.rows - 1;
  const auto picks = reinterpret_cast<const uint32_t*>(p.picks.data) + map_entry(p.picks.map, index) * p.k;
  const auto addends = reinterpret_cast<const float*>(p.addends.data) + map_entry(p.addends.map, index) * p.k;
  const int64_t start = map_entry(p.logits.map, index) * p.logits.n;
  prefetch_l2(picks), prefetch_l2(addends);
  const auto formula = p.formula([&](const PerRow<float>& operand) { return load_option(operand, index); });
  TeamRow<kItems> row(team, p.logits, index, is_real);

#pragma unroll
  for (float& logit : row.logits) logit = formula(logit);
  const auto fill_slots = [&](FloatType type) {
#pragma unroll
    for (int i = 0; i < kItems; ++i) row.own_slot(i) = narrow_logit(type, row.logits[i]);
  };
  if (p.logits.type == FloatType::kF32) fill_slots(FloatType::kF32);
  if (p.logits.type == FloatType::kBF16) fill_slots(FloatType::kBF16);
  if (p.logits.type == FloatType::kF16) fill_slots(FloatType::kF16);
  team.sync();
#pragma unroll 1
  for (int i = team.member(); i < p.k; i += team.size()) {
    const uint32_t pick = __ldg(picks + i);
    const float addend = __ldg(addends + i);
    if (pick < p.logits.n)
      row.slot(pick) = narrow_logit(p.logits.type, formula(load_logit(p.logits, start + pick), addend));
  }
  team.sync();
  row.store(p.gradient, index);
}

}  // namespace

void run_short_rows(const ScoreTokens& p, Stream stream) {
  const TeamShape shape(p.logits.n);
  shape.with_constant_items([&](auto items) {
    launch(score_in_teams<items()>, {shape.blocks(p.rows), kTeamBlock}, stream, p, shape);
  });
}

void run_short_rows(const SoftmaxGradient& p, Stream stream) {
  const TeamShape shape(p.logits.n);
  shape.with_constant_items([&](auto items) {
    launch(gradient_in_teams<items()>, {shape.blocks(p.rows), kTeamBlock}, stream, p, shape);
  });
}

}  // namespace gatherops::scoring
