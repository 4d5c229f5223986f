// A thread takes a row, and draws from it or filters it. sampler.h has the method.
#include "base/cpu/thread_pool.h"
#include "ops/sample/cpu/sampler.h"
#include "ops/sample/problem.h"

namespace gatherops {
namespace sampling {
namespace {

template <FloatType kType>
void run_row(Sampler<kType>& sampler, const Sample& p, int64_t row) {
  const int64_t n = p.logits.n;
  const KeepSubnormals for_temperature(p.temperature[row]), for_min_p(p.min_p[row]);
  const Filters filters(p.temperature[row], p.top_k[row], p.top_p[row], p.min_p[row], n);
  const auto x = sampler.read({p.logits, row}, filters);
  if (p.filtered) {
    auto* out = reinterpret_cast<typename Sampler<kType>::Stored*>(p.filtered) + row * n;
    if (is_void(x.max)) return void(std::copy_n(x.logits.data, n, out));
    return sampler.filter(x, sampler.find_cut(x), out);
  }
  p.tokens[row] = -1;
  p.log_probs[row] = kNaN;
  if (is_void(x.max)) return;
  const Rank cut = sampler.find_cut(x);
  const double total = sampler.add_up(x, cut);
  p.tokens[row] = sampler.draw(x, cut, p.random_bits[row]);
  p.log_probs[row] = x.weights.exponent(x.logits[p.tokens[row]]) * kLn2 - std::log(total);
}

}  // namespace
}  // namespace sampling

void run(const Sample& p, const ThreadPool& pool) {
  with_logit_type(p.logits.type, [&](auto type) {
    pool.for_ranges(p.rows, p.logits.n * sampling::kCostPerLogit, [&](int64_t begin, int64_t end) {
      sampling::Sampler<type()> sampler(p.logits.n);
      for (int64_t row = begin; row < end; ++row) sampling::run_row(sampler, p, row);
    });
  });
}

}  // namespace gatherops
