// A thread takes a row, and draws from it or filters it. sampler.h has the method.
#include "base/cpu/thread_pool.h"
#include "ops/sample/cpu/sampler.h"
#include "ops/sample/cpu/short_rows.h"

namespace gatherops {
namespace sampling {
namespace {

// Takes the copies from `first` up to `last` of one distinct row.
template <FloatType kType>
void run_row(Sampler<kType>& sampler, const Sample& p, int64_t distinct, int64_t first, int64_t last) {
  const int64_t n = p.logits.n, row = p.sharing.row(distinct);
  const KeepSubnormals for_temperature(p.temperature[row]), for_min_p(p.min_p[row]);
  const Filters filters(p.temperature[row], p.top_k[row], p.top_p[row], p.min_p[row], n);
  const auto x = sampler.read({p.logits, row}, filters);
  if (p.filtered) {
    auto* out = reinterpret_cast<typename Sampler<kType>::Stored*>(p.filtered) + row * n;
    if (is_void(x.max)) return void(std::copy_n(x.logits.data, n, out));
    return sampler.filter(x, sampler.find_cut(x), out);
  }
  const Rank cut = is_void(x.max) ? 0 : sampler.find_cut(x);
  const double log_total = std::log(sampler.add_up(x, cut));
  for (int64_t copy = first; copy < last; ++copy) {
    const int64_t at = p.sharing.row(distinct, copy);
    const int64_t token = is_void(x.max) ? -1 : sampler.draw(x, cut, p.random_bits[at]);
    p.tokens[at] = token;
    p.log_probs[at] = token < 0 ? kNaN : x.weights.exponent(x.logits[token]) * kLn2 - log_total;
  }
}

}  // namespace
}  // namespace sampling

void run(const Sample& problem, const ThreadPool& pool) {
  if (take_path("cpu.sample.short_rows", problem.logits.n <= sampling::kMaxCpuShortRow))
    return sampling::run_short_rows(problem, pool);
  Sample p = problem;
  if (!take_path("cpu.sample.shared_rows", p.sharing.copies() > 1)) p.sharing = {};
  const int64_t cost = (p.logits.n / p.sharing.copies() + sampling::kChunk) * sampling::kCostPerLogit;
  with_logit_type(p.logits.type, [&](auto type) {
    pool.for_ranges(p.rows, cost, [&](int64_t begin, int64_t end) {
      sampling::Sampler<type()> sampler(p.logits.n);
      for_row_parts(begin, end, p.sharing.copies(), [&](int64_t distinct, int64_t first, int64_t last) {
        sampling::run_row(sampler, p, distinct, first, last);
      });
    });
  });
}

}  // namespace gatherops
