// Each entry is one sequential pass over its updates. Floats are added in float64.
#include <vector>

#include "base/cpu/floats.h"
#include "base/cpu/thread_pool.h"
#include "ops/scatter_reduce/problem.h"

namespace gatherops {
namespace {

// Starts each result as a zero Total, calls include(total, update), and stores finish(total).
template <class Element, class Total, class Include, class Finish>
void scatter(const ScatterReduce& p, const ThreadPool& pool, Include include, Finish finish) {
  const Targets& targets = p.targets;
  const int64_t terms = targets.count * p.width, results = targets.limit * p.width;
  pool.for_ranges(p.batch, (terms + results) * sizeof(Total), [&](int64_t begin, int64_t end) {
    std::vector<Total> totals;
    for (int64_t entry = begin; entry < end; ++entry) {
      totals.assign(results, 0);
      const int32_t* ids = targets.ids + targets.map(entry) * targets.count;
      const Element* updates = reinterpret_cast<const Element*>(p.updates.data);
      const int64_t first = p.updates.map(entry) * terms;
      for (int64_t m = 0; m < targets.count; ++m) {
        const uint32_t target = targets.resolve(ids[m]);
        if (target == Targets::kNone) continue;
        for (int64_t j = 0; j < p.width; ++j) {
          include(totals[target * p.width + j], updates ? updates[first + m * p.width + j] : Element{1});
        }
      }
      std::ranges::transform(totals, reinterpret_cast<Element*>(p.out) + entry * results, finish);
    }
  });
}

}  // namespace

void run(const ScatterReduce& p, const ThreadPool& pool) {
  if (p.adds_floats()) {
    return with_float(p.float_type(), [&]<class Float>(Float) {
      scatter<typename Float::Stored, double>(
          p, pool, [](double& total, auto update) { total += Float::widen(update); }, Float::narrow);
    });
  }
  const auto codec = p.codec<uint64_t>();
  with_word(p.type.bytes, [&]<class Element>(Element) {
    const auto include = [&](uint64_t& total, Element update) {
      const uint64_t word = codec.encode(update);
      total = p.reduction == Reduction::kSum ? total + word : std::max(total, word);
    };
    scatter<Element, uint64_t>(p, pool, include, [&](uint64_t total) { return codec.decode(total); });
  });
}

}  // namespace gatherops
