// logits [*batch, n] and temperature [*batch] give max and log_sum [*batch], and log_probs, indices and best
// [*batch, k]. Both operands may be shared along any dimension of the batch.
#include "base/registry.h"
#include "engines/logits/operands.h"
#include "ops/top_log_probs/plan.h"
#include "ops/top_log_probs/problem.h"

namespace gatherops {
namespace {

void top_log_probs(Call& call) {
  call.expect_counts(2, 5, 1);
  const SoftmaxRows rows = softmax_rows(call);
  const Buffer& logits = call.operands[0];
  const Dims& batch = call.results[0].shape;
  const int64_t k = call.results[2].dim(batch.size());
  require(k <= rows.logits.n, "k is larger than a row");
  const Dims shape = join({batch, {k}});
  run(TopLogProbs{rows, k, logits.key_type(), expect_float32(call.results[2], shape),
                  call.results[3].expect_int32(shape), call.results[4].expect(logits.type, shape),
                  call.scratch(5)},
      call.backend);
}

const Handler kTopLogProbs("gatherops_top_log_probs_v1", top_log_probs);
const ScratchFormula kTopLogProbsScratch(
    "top_log_probs", +[](int64_t length, int64_t parts, int64_t k, int logit_bytes) {
      return scratch_for_part(length, parts,
                              [=](int64_t n) { return top_logits::scratch_size(n, k, logit_bytes); });
    });

}  // namespace
}  // namespace gatherops
