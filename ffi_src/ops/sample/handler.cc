// Both handlers take logits [*rows, n], then temperature, top_k, top_p and min_p [*rows].
#include "base/registry.h"
#include "engines/logits/operands.h"
#include "ops/sample/plan.h"
#include "ops/sample/problem.h"

namespace gatherops {
namespace {

Sample with_filters(const Call& call, const Dims& rows, Workspace scratch) {
  const std::vector<Buffer>& in = call.operands;
  return {product(rows),
          logits_of(in[0], rows),
          per_row<float>(in[1], rows),
          per_row<int32_t>(in[2], rows),
          per_row<float>(in[3], rows),
          per_row<float>(in[4], rows),
          scratch};
}

// With random bits [*rows], gives tokens and log-probabilities [*rows].
void sample(Call& call) {
  call.expect_counts(6, 2, 1);
  const Dims& rows = call.results[0].shape;
  Sample p = with_filters(call, rows, call.scratch(2));
  p.random_bits = per_row<uint32_t>(call.operands[5], rows);
  p.tokens = call.results[0].expect_int32(rows);
  p.log_probs = expect_float32(call.results[1], rows);
  const std::vector<Buffer>& in = call.operands;
  p.sharing = Sharing(rows, {in[0].shape, in[1].shape, in[2].shape, in[3].shape, in[4].shape});
  run(p, call.backend);
}

// Gives logits [*rows, n].
void filter_logits(Call& call) {
  call.expect_counts(5, 1, 1);
  const Buffer& filtered = call.results[0];
  const Dims rows = filtered.dims(0, std::ssize(filtered.shape) - 1);
  Sample p = with_filters(call, rows, call.scratch(1));
  p.filtered = filtered.expect(call.operands[0].type, join({rows, {p.logits.n}}));
  run(p, call.backend);
}

const Handler kSample("gatherops_sample_v1", sample);
const Handler kFilterLogits("gatherops_filter_logits_v1", filter_logits);
const ScratchFormula kSampleScratch(
    "sample", +[](int64_t n, int logit_bytes) {
      return ScratchSize::exactly(sampling::scratch_bytes(n, logit_bytes));
    });

}  // namespace
}  // namespace gatherops
