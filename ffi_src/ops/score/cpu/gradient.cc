// The softmax gradient on the CPU: one elementwise pass, after which the picked logits are written again.
#include "engines/logits/cpu/softmax.h"
#include "ops/score/problem.h"

namespace gatherops {
namespace {

template <FloatType kType>
void write_gradient(const SoftmaxGradient& p, const ThreadPool& pool) {
  using Row = LogitRow<kType>;
  const int64_t n = p.logits.n;
  auto* gradient = static_cast<Row::Stored*>(p.gradient);
  pool.for_ranges(p.rows * n, kWeightCost, [&](int64_t begin, int64_t end) {
    for_row_parts(begin, end, n, [&](int64_t i, int64_t first, int64_t last) {
      const Row row(p.logits, i);
      const KeepSubnormals subnormals(p.temperature[i]);
      const auto formula = p.formula([&](const PerRow<float>& operand) { return operand[i]; });
      auto* out = gradient + i * n;
      vectorized([=] {
        for (int64_t j = first; j < last; ++j) out[j] = Row::Format::narrow(formula(row[j]));
      });
      for (int64_t j = 0; j < p.k; ++j) {
        const int64_t at = p.pick(i, j);
        if (at >= first && at < last) out[at] = Row::Format::narrow(formula(row[at], p.addend(i, j)));
      }
    });
  });
}

}  // namespace

void run(const SoftmaxGradient& p, const ThreadPool& pool) {
  with_logit_type(p.logits.type, [&](auto type) { write_gradient<type()>(p, pool); });
}

}  // namespace gatherops
