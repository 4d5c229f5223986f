// The logits are [*rows, n], and the result is their memory. All other operands are optional, and may be
// shared along any dimension of the rows: `allowed` is [*rows, W], the two of the bias are [*rows, M], the
// history is [*rows, T], and the options are [*rows].
#include "base/registry.h"
#include "engines/logits/operands.h"
#include "ops/edit_logits/problem.h"

namespace gatherops {
namespace {

template <class T>
RowsOf<T> rows_of(const std::optional<Buffer>& buffer, ElementType type, const Dims& rows, const Dims& core) {
  if (!buffer) return {};
  const T* data = reinterpret_cast<const T*>(buffer->expect(type, buffer->shape));
  const BatchMap map = buffer->map(rows, core);
  if (entries_of(map, product(rows)) == 1) return {data, 0, {}};
  return {data, product(core), map};
}

void edit_logits(Call& call) {
  const auto [allowed, bias_ids, bias_values, history, prompt_length, repetition, presence, frequency,
              ngram] =
      call.take_optional("allowed", "bias_ids", "bias_values", "history", "prompt_length",
                         "repetition_penalty", "presence_penalty", "frequency_penalty", "no_repeat_ngram");
  call.expect_counts(1, 1);
  const Buffer& logits = call.results[0];
  const Dims rows = logits.dims(0, std::ssize(logits.shape) - 1);
  require(logits.type.kind != Kind::kComplex, "logits must be real");
  require(bias_ids.has_value() == bias_values.has_value(), "a bias needs both ids and values");

  const auto length = [&](const std::optional<Buffer>& list) { return list ? list->dim(rows.size()) : 0; };
  const int64_t words = length(allowed), biases = length(bias_ids), positions = length(history);
  require(std::max(biases, positions) <= EditLogits::kMaxLength, "the history or the bias is too long");
  const ElementType word = allowed && allowed->type == kInt32 ? kInt32 : ElementType{Kind::kUnsigned, 4};

  const EditLogits p{product(rows),
                     uint32_t(logits.dim32(rows.size())),
                     logits.float_type(),
                     logits.data,
                     words,
                     int32_t(biases),
                     int32_t(positions),
                     rows_of<uint32_t>(allowed, word, rows, {words}),
                     rows_of<int32_t>(bias_ids, kInt32, rows, {biases}),
                     rows_of<float>(bias_values, kFloat32, rows, {biases}),
                     rows_of<int32_t>(history, kInt32, rows, {positions}),
                     rows_of<int32_t>(prompt_length, kInt32, rows, {}),
                     rows_of<float>(repetition, kFloat32, rows, {}),
                     rows_of<float>(presence, kFloat32, rows, {}),
                     rows_of<float>(frequency, kFloat32, rows, {}),
                     rows_of<int32_t>(ngram, kInt32, rows, {})};
  run(p, call.backend);
}

const Handler kEditLogits("gatherops_edit_logits_v1", edit_logits, /*in_place=*/true);

}  // namespace
}  // namespace gatherops
