// Every operand may be shared along any dimension of the batch.
#include "base/registry.h"
#include "engines/logits/operands.h"
#include "ops/score/problem.h"

namespace gatherops {
namespace {

// logits [*batch, n], temperature and tokens [*batch], and perhaps chosen [*batch, 1], give max, log_sum,
// log_probs, entropy and ranks [*batch]. With the attribute `token_logits`, those follow as float32.
void score_tokens(Call& call) {
  const auto [chosen] = call.take_optional("chosen");
  const bool gives_logits = call.attribute("token_logits", 0);
  call.expect_counts(3, 5 + gives_logits, 1);
  const Dims& batch = call.results[0].shape;
  const Buffer& tokens = call.operands[2];
  if (chosen) chosen->expect(call.operands[0].type, join({chosen->dims(0, batch.size()), {1}}));
  run(ScoreTokens{softmax_rows(call), tokens.ints(), tokens.map(batch, {}),
                  chosen ? logits_of(*chosen, batch) : Logits{}, expect_float32(call.results[2], batch),
                  expect_float32(call.results[3], batch), call.results[4].expect_int32(batch),
                  gives_logits ? expect_float32(call.results[5], batch) : nullptr,
                  call.scratch(5 + gives_logits)},
      call.backend);
}

// logits [*batch, n], chosen [*batch, 1] and positions [*batch] give ranks [*batch].
void rank_tokens(Call& call) {
  call.expect_counts(3, 1);
  const Dims& batch = call.results[0].shape;
  const Buffer &logits = call.operands[0], &chosen = call.operands[1];
  chosen.expect(logits.type, join({chosen.dims(0, batch.size()), {1}}));
  run(RankTokens{product(batch), logits_of(logits, batch), Sharing(batch, {logits.shape}),
                 logits_of(chosen, batch), per_row<int32_t>(call.operands[2], batch),
                 call.results[0].expect_int32(batch)},
      call.backend);
}

// chosen [*batch, 1], and temperature, max, log_sum and follows_best [*batch] give log_probs [*batch].
void token_log_probs(Call& call) {
  call.expect_counts(5, 1);
  const Dims& batch = call.results[0].shape;
  const Buffer& chosen = call.operands[0];
  const auto option = [&](int i) { return per_row<float>(call.operands[i], batch); };
  chosen.expect(chosen.type, join({chosen.dims(0, batch.size()), {1}}));
  run(TokenLogProbs{product(batch), logits_of(chosen, batch), option(1), option(2), option(3),
                    per_row<int32_t>(call.operands[4], batch), expect_float32(call.results[0], batch)},
      call.backend);
}

// logits [*batch, n]; temperature, max, constant and slope [*batch]; picks and addends [*batch, k]; and
// perhaps scale [*batch] give the gradient [*batch, n].
void softmax_gradient(Call& call) {
  const auto [scale] = call.take_optional("scale");
  call.expect_counts(7, 1);
  const Buffer &logits = call.operands[0], &picks = call.operands[5], &addends = call.operands[6];
  const Buffer& gradient = call.results[0];
  const Dims batch = gradient.dims(0, std::ssize(gradient.shape) - 1);
  const int64_t k = picks.dim32(batch.size());
  const auto option = [&](int i) { return per_row<float>(call.operands[i], batch); };
  picks.expect_int32(picks.shape);
  expect_float32(addends, addends.shape);
  run(SoftmaxGradient{product(batch), k, logits_of(logits, batch), option(1), option(2), option(3), option(4),
                      scale ? per_row<float>(*scale, batch) : PerRow<float>{}, picks.batched(batch, {k}),
                      addends.batched(batch, {k}),
                      gradient.expect(logits.type, join({batch, {logits.dim(batch.size())}}))},
      call.backend);
}

const Handler kScoreTokens("gatherops_score_tokens_v1", score_tokens);
const Handler kRankTokens("gatherops_rank_tokens_v1", rank_tokens);
const Handler kTokenLogProbs("gatherops_token_log_probs_v1", token_log_probs);
const Handler kSoftmaxGradient("gatherops_softmax_gradient_v1", softmax_gradient);
const ScratchFormula kScoreTokensScratch(
    "score_tokens", +[](int64_t length, int64_t parts, int logit_bytes) {
      return scratch_for_part(length, parts,
                              [=](int64_t n) { return ScoreTokens::scratch_size(n, logit_bytes); });
    });

}  // namespace
}  // namespace gatherops
