// x is [*batch, limit, *slice], the ids [*batch, *count], and what they pick [*batch, *count, *slice].
#include "base/registry.h"
#include "ops/gather/problem.h"

namespace gatherops {
namespace {

Scatter scatter_problem(const Call& call, size_t num_scratch = 0) {
  call.expect_counts(2, 1, num_scratch);
  const Buffer &updates = call.operands[0], &ids = call.operands[1], &out = call.results[0];
  const int64_t axis = call.axis();
  const Dims batch = out.dims(0, axis), slice = out.dims_from(axis + 1);
  return {product(batch), call.picks(ids, batch, out.dim(axis)), product(slice) * out.type.bytes,
          updates.batched(batch, join({ids.dims_from(axis), slice})), out.expect(updates.type, out.shape)};
}

void gather(Call& call) {
  call.expect_counts(2, 1);
  const Buffer &x = call.operands[0], &ids = call.operands[1], &out = call.results[0];
  const int64_t axis = call.axis();
  const Dims batch = out.dims(0, axis), slice = x.dims_from(axis + 1);
  run(Gather{product(batch), call.picks(ids, batch, x.dim(axis)), product(slice) * x.type.bytes,
             x.batched(batch, x.dims_from(axis)), call.fill(),
             out.expect(x.type, join({batch, ids.dims_from(axis), slice}))},
      call.backend);
}

void scatter(Call& call) { run(scatter_problem(call), call.backend); }

void scatter_sum(Call& call) {
  const Scatter p = scatter_problem(call, 2);
  const bool has_scratch = call.results.size() > 1;
  require(!has_scratch || std::max(p.picks.count, p.picks.limit) <= INT32_MAX, "too many ids or rows");
  const FloatType type = call.results[0].float_type();
  run(ScatterSum{p.batch, p.picks, type, p.slice_bytes / bytes_of(type), p.updates, p.out, call.scratch(1),
                 call.scratch(2)},
      call.backend);
}

const Handler kGather("gatherops_gather_v1", gather);
const Handler kScatter("gatherops_scatter_v1", scatter);
const Handler kScatterSum("gatherops_scatter_sum_v1", scatter_sum);
const Handler kScatterSumMany("gatherops_scatter_sum_many_v1", scatter_sum);
const ScratchFormula kGroupingScratch("grouping", IdGroups::scratch_size);

}  // namespace
}  // namespace gatherops
