// The best k of rows that a team of threads holds in registers. For a small k, the team takes out the best
// that is left k times, and the logits are read once. For any other, top_k has run before.
//
// The block then writes the results of its rows in order, from what the teams have left in shared memory.
#include "ops/top_log_probs/cuda/short_rows.h"

#include "engines/logits/cuda/team_row.cuh"
#include "engines/logits/order.h"
#include "ops/top_log_probs/plan.h"

namespace gatherops::top_logits {
namespace {

template <int kItems>
__device__ void select_best(RowTeam<kItems> team, const TeamRow<kItems>& row, int k, uint16_t* positions) {
  uint32_t keys[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) keys[i] = descending_key(row.logits[i]);
#pragma unroll 1
  for (int place = 0; place < k; ++place) {
    uint32_t best = keys[0], item = 0;
#pragma unroll
    for (int i = 1; i < kItems; ++i) {
      if (keys[i] < best) best = keys[i], item = i;
    }
    // Padding follows every logit of the row, so it wins no tie.
    const uint32_t position = team.reduce(uint64_t{best} << 32 | (row.first() + item),
                                          [](uint64_t a, uint64_t b) { return a < b ? a : b; });
    if (team.member() == 0) positions[place] = position;
    const uint32_t taken = position - row.first();
#pragma unroll
    for (int i = 0; i < kItems; ++i) keys[i] = i == taken ? UINT32_MAX : keys[i];
  }
}

template <int kItems>
__global__ void __launch_bounds__(kTeamBlock)
    top_in_teams(const __grid_constant__ TopLogProbs p, TeamShape shape, Divisor<uint32_t> k,
                 const int32_t* __restrict__ given) {
  __shared__ uint16_t selected[kTeamBlock * std::min(kItems, kMaxTeamSteps / kItems)];
  __shared__ float3 of_rows[kTeamBlock];  // the maximum, the log_sum and the temperature
  const RowTeam<kItems> team(shape);
  const bool is_real = team.in_grid() < p.rows;
  const int64_t index = is_real ? team.in_grid() : p.rows - 1;
  const float temperature = load_option(p.temperature, p.entry(index));
  const TeamRow<kItems> row(team, p.logits, index, is_real);
  const Softmax softmax = row.softmax(temperature);
#pragma unroll 1
  for (int part = team.member(); is_real && part < p.parts; part += team.size())
    p.write(index, part, softmax);
  if (team.member() == 0) of_rows[team.in_block()] = {softmax.max(), softmax.log_sum(), temperature};
  if (!given) select_best(team, row, k.value(), selected + team.in_block() * k.value());
  __syncthreads();

  const int64_t first_row = team.in_grid() - team.in_block();
  const uint32_t results = clamp(p.rows - first_row, 0, team.per_block()) * k.value();
#pragma unroll 1
  for (uint32_t i = threadIdx.x; i < results; i += kTeamBlock) {
    const uint32_t local = k.quotient(i), place = i - local * k.value();
    const uint32_t position =
        given ? given[map_entry(p.logits.map, first_row + local) * p.k + place] : selected[i];
    const uint32_t bits = row.slot_of(local, position);
    const float3 of_row = of_rows[local];
    const float log_prob =
        Softmax(of_row.x, of_row.y, of_row.z).log_prob(widen_logit(p.logits.type, bits), place);
    p.write_place(first_row + local, place, log_prob, position, bits);
  }
}

}  // namespace

void run_short_rows(const TopLogProbs& p, const int32_t* positions, Stream stream) {
  const TeamShape shape(p.logits.n);
  shape.with_constant_items([&](auto items) {
    launch(top_in_teams<items()>, {shape.blocks(p.rows), kTeamBlock}, stream, p, shape,
           Divisor<uint32_t>(p.k), positions);
  });
}

}  // namespace gatherops::top_logits
