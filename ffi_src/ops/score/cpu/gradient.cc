// The softmax gradient on the CPU: one elementwise pass, after which the picked logits are written again.
// The shortest rows go side by side.
#include "engines/logits/cpu/row_group.h"
#include "ops/score/plan.h"
#include "ops/score/problem.h"

namespace gatherops {
namespace {

template <FloatType kType>
void write_gradient(const SoftmaxGradient& p, const ThreadPool& pool) {
  using Row = LogitRow<kType>;
  const int64_t n = p.logits.n;
  auto* gradient = static_cast<typename Row::Stored*>(p.gradient);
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

template <FloatType kType>
void write_group(const SoftmaxGradient& p, RowGroup& group) {
  const Lanes<float> temperatures = group.read(p.temperature), maxima = group.read(p.max);
  for_each_lane([&](int l) { group.set_weights(l, {Temperature(temperatures[l]), maxima[l]}); });
  const Lanes<float> constants = group.read(p.constant), slopes = group.read(p.slope);
  Lanes<float> scales;
  scales.fill(1);
  if (p.scale.data) scales = group.read(p.scale);
  Lanes<float> addends[scoring::kMaxGroupedGradient];
  for (int i = 0; i < group.n; ++i) addends[i].fill(-0.0f);
  for (int l = 0; l < group.count; ++l) {
    for (int64_t j = 0; j < p.k; ++j) {
      const int32_t at = p.pick(group.first + l, j);
      if (at >= 0 && at < group.n) addends[at][l] = p.addend(group.first + l, j);
    }
  }
  for (int i = 0; i < group.n; ++i) {
    for_each_lane([&](int l) {
      const SoftmaxGradient::Formula formula{group.weights(l), constants[l], slopes[l], scales[l]};
      const float gradient = formula(group.logits[i][l], addends[i][l]);
      group.bits[i][l] = std::bit_cast<LogitBits<kType>>(LogitRow<kType>::Format::narrow(gradient));
    });
  }
  group.store<kType>(p.gradient);
}

}  // namespace

void run(const SoftmaxGradient& p, const ThreadPool& pool) {
  if (take_path("cpu.softmax_gradient.short_rows", p.logits.n <= scoring::kMaxGroupedGradient)) {
    return for_each_group(p.logits, p.rows, 1, {&p.temperature}, pool, [&](RowGroup& group) {
      with_logit_type(p.logits.type, [&](auto type) { write_group<type()>(p, group); });
    });
  }
  with_logit_type(p.logits.type, [&](auto type) { write_gradient<type()>(p, pool); });
}

}  // namespace gatherops
