// On the CPU: top_k, and then the online softmax, whose arithmetic takes longer than either read of the
// logits. Short rows go side by side, and give up their best token k times.
#include "base/cpu/buffer.h"
#include "engines/logits/cpu/row_group.h"
#include "ops/top_log_probs/plan.h"
#include "ops/top_log_probs/problem.h"

namespace gatherops {
namespace {

void select_in_group(const TopLogProbs& p, RowGroup& group) {
  LaneTokens best[kMaxGroupedRow];
  group.list_best(p.k, best);
  group.find_softmaxes(p, [&](int l, const Softmax& softmax) {
    for (int place = 0; place < p.k; ++place) {
      const int32_t at = best[place].positions[l];
      p.write_place(group.first + l, place, softmax.log_prob(group.logits[at][l], place), at,
                    group.bits[at][l]);
    }
  });
}

}  // namespace

void run(const TopLogProbs& p, const ThreadPool& pool) {
  if (take_path("cpu.top_log_probs.short_rows", top_logits::suits_groups(p.logits.n, p.k)))
    return for_each_group(p, pool, [&](RowGroup& group) { select_in_group(p, group); });
  with_logit_type(p.logits.type, [&]<FloatType kType>(FloatTypeConstant<kType>) {
    using Format = typename LogitRow<kType>::Format;
    const CpuBuffer<typename Format::Stored> values(p.distinct_rows() * p.k);
    const CpuBuffer<int32_t> positions(p.distinct_rows() * p.k);
    run(p.selection(values.data(), positions.data(), {}), pool);
    pool.for_ranges(p.rows, p.logits.n * kWeightCost, [&](int64_t begin, int64_t end) {
      SoftmaxFinder<kType> find_softmax(p, pool);
      for (int64_t row = begin; row < end; ++row) {
        const KeepSubnormals subnormals(p.temperature[p.entry(row)]);
        const Softmax softmax = find_softmax(row, [](int64_t, int64_t) {});
        for (int64_t place = 0, at = p.logits.map(row) * p.k; place < p.k; ++place, ++at) {
          const auto value = values.data()[at];
          p.write_place(row, place, softmax.log_prob(Format::widen(value), place), positions.data()[at],
                        std::bit_cast<LogitBits<kType>>(value));
        }
      }
    });
  });
}

}  // namespace gatherops
