// The operand and the result have the same shape. A sum may have a wider integer type than its terms.
#include "base/registry.h"
#include "engines/reduce/operands.h"
#include "ops/cumulative/plan.h"

namespace gatherops {
namespace {

void scan(Call& call) {
  call.expect_counts(1, 1, 1);
  const Buffer &x = call.operands[0], &out = call.results[0];
  const int64_t axis = call.axis();
  const Reduction reduction = reduction_of(call);
  const bool is_sum = reduction == Reduction::kSum;
  require(!is_sum || (!x.key_type().infinity && out.ints().bytes >= x.type.bytes),
          "a sum takes integers, and gives integers that are no narrower");
  const Cumulative p{product(x.dims(0, axis)),
                     x.dim(axis),
                     product(x.dims_from(axis + 1)),
                     reduction,
                     call.attribute("reverse") != 0,
                     x.key_type(),
                     out.type.bytes,
                     x.data,
                     out.expect(is_sum ? out.type : x.type, x.shape),
                     call.scratch(1)};
  if (out.bytes() > 0) run(p, call.backend);
}

const Handler kCumulative("gatherops_cumulative_v1", scan);
const ScratchFormula kCumulativeScratch("cumulative", cumulative::scratch_size);

}  // namespace
}  // namespace gatherops
