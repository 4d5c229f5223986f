// The operands are a, b and the sizes, as in problem.h. Only vmap makes a batch.
#include "base/registry.h"
#include "ops/ragged_dot/problem.h"

namespace gatherops {
namespace {

void multiply(Call& call, Product form) {
  call.expect_counts(3, 1, 1);
  const Buffer &a = call.operands[0], &b = call.operands[1], &sizes = call.operands[2],
               &out = call.results[0];
  require(a.type.bytes == 2, "the operands must be float16 or bfloat16");
  b.expect(a.type, b.shape);
  sizes.expect_int32(sizes.shape);

  const int64_t axis = call.vmap_rank();
  const Dims batch = out.dims(0, axis);
  const int rows = a.dim32(axis), a_width = a.dim32(axis + 1), groups = sizes.dim32(axis);
  const int n = out.dim32(std::ssize(out.shape) - 1);
  const Dims of_rows{rows, n}, matrices{groups, a_width, n}, transposed{groups, n, a_width};
  const bool is_outer = form == Product::kOuter;
  run(RaggedDot{form, a.float_type(), product(batch), rows, groups, a_width, n,
                a.batched(batch, {rows, a_width}),
                b.batched(batch, is_outer                  ? of_rows
                                 : form == Product::kPlain ? matrices
                                                           : transposed),
                sizes.batched(batch, {groups}),
                out.expect(a.type, join({batch, is_outer ? matrices : of_rows})), call.scratch(1)},
      call.backend);
}

void dot(Call& call) {
  multiply(call, call.attribute("transposed") ? Product::kTransposed : Product::kPlain);
}
void outer(Call& call) { multiply(call, Product::kOuter); }

const Handler kDot("gatherops_ragged_dot_v1", dot);
const Handler kOuter("gatherops_ragged_outer_v1", outer);

}  // namespace
}  // namespace gatherops
