// The logits are [*rows, n], and the result is their memory. All other operands are optional, and may be
// shared along any dimension of the rows: `allowed` is [*rows, W], the two of the bias are [*rows, M], the
// history is [*rows, T], and the options are [*rows].
#include "base/registry.h"
#include "engines/logits/operands.h"
#include "ops/edit_logits/problem.h"

namespace gatherops {
namespace {

template <class T>
void attach(RowsOf<T>& operand, const std::optional<Buffer>& buffer, ElementType type, const Dims& rows,
            const Dims& core, EditLogits& p) {
  if (!buffer) return;
  operand.data = reinterpret_cast<const T*>(buffer->expect(type, buffer->shape));
  const BatchMap map = buffer->map(rows, core);
  if (entries_of(map, p.rows) == 1) return;
  operand.stride = product(core);
  if (!map.is_identity()) p.maps[operand.map = p.num_maps++] = map;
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

  const auto length = [&](const std::optional<Buffer>& list) { return list ? list->dim32(rows.size()) : 0; };
  const int32_t words = length(allowed), biases = length(bias_ids), positions = length(history);
  require(std::max(biases, positions) <= EditLogits::kMaxLength, "the history or the bias is too long");
  const ElementType word = allowed && allowed->type == kInt32 ? kInt32 : ElementType{Kind::kUnsigned, 4};

  const uint32_t n = logits.dim32(rows.size());
  EditLogits p{product(rows), n, logits.float_type(), logits.data, words, biases, positions};
  attach(p.allowed, allowed, word, rows, {words}, p);
  attach(p.bias_ids, bias_ids, kInt32, rows, {biases}, p);
  attach(p.bias_values, bias_values, kFloat32, rows, {biases}, p);
  attach(p.history, history, kInt32, rows, {positions}, p);
  attach(p.prompt_length, prompt_length, kInt32, rows, {}, p);
  attach(p.repetition, repetition, kFloat32, rows, {}, p);
  attach(p.presence, presence, kFloat32, rows, {}, p);
  attach(p.frequency, frequency, kFloat32, rows, {}, p);
  attach(p.ngram, ngram, kInt32, rows, {}, p);
  run(p, call.backend);
}

const Handler kEditLogits("gatherops_edit_logits_v1", edit_logits, /*in_place=*/true);

}  // namespace
}  // namespace gatherops
