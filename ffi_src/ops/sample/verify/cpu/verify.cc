// A thread takes a request, and runs the sampler on one pair of rows after the other. It reads no row after
// the first draft that is not accepted, and reads that pair once more for the residual.
#include <memory>
#include <optional>

#include "base/cpu/thread_pool.h"
#include "ops/sample/cpu/sampler.h"
#include "ops/sample/verify/problem.h"
#include "ops/sample/verify/verdict.h"

namespace gatherops {
namespace sampling {
namespace {

// The current row of the target or the drafter. It hides the type of the logits, which the two need not
// share.
class Model {
 public:
  virtual ~Model() = default;
  virtual const Distribution& read(int64_t row, const Filters& filters, int32_t draft) = 0;

  // These need a row that is not void.
  virtual bool may_keep(int64_t chunk) const = 0;
  virtual ChunkWeights probabilities(int64_t chunk) const = 0;
  virtual int32_t draw(uint32_t bits) const = 0;
};

template <FloatType kType>
class ModelOf final : public Model {
 public:
  explicit ModelOf(const Logits& logits) : logits_(logits), sampler_(logits.n) {}

  const Distribution& read(int64_t row, const Filters& filters, int32_t draft) override {
    const auto& x = row_.emplace(sampler_.read({logits_, row}, filters));
    if (is_void(x.max)) return kept_ = {};
    const Rank cut = sampler_.find_cut(x);
    kept_ = {cut, x.weights, static_cast<float>(1 / sampler_.add_up(x, cut))};
    if (draft >= 0) kept_.of_draft = kept_(x.logits[draft], draft);
    return kept_;
  }

  bool may_keep(int64_t chunk) const override { return sampler_.may_keep(chunk, kept_.cut); }

  ChunkWeights probabilities(int64_t chunk) const override {
    return vectorized([=, this] {
      ChunkWeights weights = sampler_.weigh(*row_, chunk, kept_.cut);
      for (float& weight : weights) weight *= kept_.per_weight;
      return weights;
    });
  }

  int32_t draw(uint32_t bits) const override { return sampler_.draw(*row_, kept_.cut, bits); }

 private:
  const Logits& logits_;
  Sampler<kType> sampler_;
  std::optional<typename Sampler<kType>::Row> row_;
  Distribution kept_;
};

std::unique_ptr<Model> model_of(const Logits& logits) {
  return with_logit_type(logits.type, [&](auto type) -> std::unique_ptr<Model> {
    return std::make_unique<ModelOf<type()>>(logits);
  });
}

// One thread's requests, one after the other.
class Verifier {
 public:
  explicit Verifier(const Verify& p)
      : p_(p),
        target_(model_of(p.target)),
        drafter_(p.has_drafter() ? model_of(p.drafter) : nullptr),
        sums_(ceil_div(p.target.n, kChunk)) {}

  void run(int64_t request) {
    const KeepSubnormals for_temperature(p_.temperature[request]), for_min_p(p_.min_p[request]);
    const Filters filters(p_.temperature[request], p_.top_k[request], p_.top_p[request], p_.min_p[request],
                          p_.target.n);
    const int64_t first = request * (p_.length + 1);
    int32_t* tokens = p_.tokens + first;
    std::fill_n(tokens, p_.length + 1, -1);
    for (int32_t step = 0;; ++step) {
      const int32_t draft = p_.draft(request, step);
      const Distribution& target = target_->read(first + step, filters, draft);
      Verdict verdict = Verdict::kEnded;
      if (draft >= 0) {
        const float q = drafter_ ? drafter_->read(request * p_.length + step, filters, draft).of_draft : 1;
        verdict = judge(target, q, p_.random_bits[first + step + 1]);
      }
      if (verdict == Verdict::kAccepted) {
        tokens[step] = draft;
        continue;
      }
      const uint32_t bits = p_.random_bits[first];
      if (verdict == Verdict::kRejected) tokens[step] = draw_from_residual(draft, bits);
      if (tokens[step] < 0 && !target.is_void()) tokens[step] = target_->draw(bits);
      p_.counts[request] = step + (tokens[step] >= 0);
      return;
    }
  }

 private:
  ChunkWeights residual(int64_t chunk, int32_t draft) const {
    ChunkWeights rest = target_->probabilities(chunk);
    if (drafter_ && drafter_->may_keep(chunk)) {
      const ChunkWeights q = drafter_->probabilities(chunk);
      for (int i = 0; i < kChunk; ++i) rest[i] = pick(rest[i] > q[i], rest[i] - q[i], 0);
    }
    if (chunk == draft / kChunk) rest[draft % kChunk] = 0;
    return rest;
  }

  // Gives -1 if there is no residual.
  int32_t draw_from_residual(int32_t draft, uint32_t bits) {
    double total = 0;
    for (int64_t chunk = 0; chunk < std::ssize(sums_); ++chunk) {
      if (target_->may_keep(chunk)) total += sum_of(residual(chunk, draft));
      sums_[chunk] = total;
    }
    return total > 0 ? draw_from(sums_, bits, [&](int64_t chunk) { return residual(chunk, draft); }) : -1;
  }

  const Verify& p_;
  const std::unique_ptr<Model> target_, drafter_;
  std::vector<double> sums_;
};

}  // namespace
}  // namespace sampling

void run(const Verify& p, const ThreadPool& pool) {
  const int64_t cost = (p.length + 1) * p.target.n * sampling::kCostPerLogit;
  pool.for_ranges(p.requests, cost, [&](int64_t begin, int64_t end) {
    sampling::Verifier verifier(p);
    for (int64_t request = begin; request < end; ++request) verifier.run(request);
  });
}

}  // namespace gatherops
