// A thread works out the log-probability of one token.
#include "engines/logits/cuda/row.cuh"
#include "ops/score/problem.h"

namespace gatherops {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads) find_log_probs(const __grid_constant__ TokenLogProbs p) {
  const int64_t row = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (row >= p.rows) return;
  const Softmax softmax(load_option(p.max, row), load_option(p.log_sum, row),
                        load_option(p.temperature, row));
  const float logit = load_logit(p.chosen, map_entry(p.chosen.map, row));
  p.log_probs[row] = softmax.log_prob(logit, load_option(p.follows_best, row));
}

}  // namespace

void run(const TokenLogProbs& p, Stream stream) {
  launch(find_log_probs, {ceil_div(p.rows, kThreads), kThreads}, stream, p);
}

}  // namespace gatherops
