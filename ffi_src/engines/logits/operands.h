// How a handler checks its logits and their options. Each may be shared along any dimension of the batch.
#pragma once

#include "base/call.h"
#include "engines/logits/softmax.h"

namespace gatherops {

constexpr ElementType kFloat32{Kind::kFloat, 4};

// `buffer` is [*batch, n].
inline Logits logits_of(const Buffer& buffer, const Dims& batch) {
  const int64_t n = buffer.dim32(batch.size());
  require(n > 0, "a row must hold a logit");
  require(buffer.type.kind != Kind::kComplex && buffer.float_type() != FloatType::kF64,
          "logits must be floats of 16 or 32 bits");
  return {buffer.data, buffer.map(batch, {n}), n, buffer.float_type()};
}

// `buffer` is [*batch], of float, int32_t or uint32_t.
template <class T>
PerRow<T> per_row(const Buffer& buffer, const Dims& batch) {
  constexpr Kind kKind = std::is_floating_point_v<T> ? Kind::kFloat
                         : std::is_signed_v<T>       ? Kind::kSigned
                                                     : Kind::kUnsigned;
  return {reinterpret_cast<const T*>(buffer.expect({kKind, sizeof(T)}, buffer.shape)), buffer.map(batch, {}),
          product(buffer.shape) == 1};
}

inline float* expect_float32(const Buffer& buffer, const Dims& shape) {
  return reinterpret_cast<float*>(buffer.expect(kFloat32, shape));
}

// For a handler that finds a softmax. Operands 0 and 1 are the logits and the temperature, and results 0 and
// 1 `max` and `log_sum`. The attribute `parts` is 0, or else into how many parts rows were cut along the last
// dimension of the batch.
inline SoftmaxRows softmax_rows(const Call& call) {
  const Dims& batch = call.results[0].shape;
  Buffer logits = call.operands[0];
  Dims rows = batch;
  int64_t parts = 1;
  if (!batch.empty() && batch.back() == call.attribute("parts")) {
    parts = batch.back();
    rows.pop_back();
    const int64_t length = logits.dim(batch.size());
    const Dims own_rows = logits.dims(0, rows.size());
    logits.expect(logits.type, join({own_rows, {parts, length}}));
    logits.shape = join({own_rows, {parts * length}});
  }
  return {product(rows),
          static_cast<int32_t>(parts),
          logits_of(logits, rows),
          per_row<float>(call.operands[1], batch),
          expect_float32(call.results[0], batch),
          expect_float32(call.results[1], batch)};
}

// Scratch for one part of `length` logits: enough for it alone, and for its share of the joined row.
template <class RowSize>
ScratchSize scratch_for_part(int64_t length, int64_t parts, RowSize row_size) {
  const ScratchSize alone = row_size(length), joined = parts > 0 ? row_size(length * parts) : alone;
  const auto enough = [&](int64_t own, int64_t all) {
    return round_up(std::max(own, ceil_div(all, std::max<int64_t>(parts, 1))), Workspace::kAlignment);
  };
  return {enough(alone.least, joined.least), enough(alone.preferred, joined.preferred)};
}

}  // namespace gatherops
