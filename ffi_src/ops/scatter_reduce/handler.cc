// The int32 ids are [*batch, count], the updates [*batch, count, width], and the result [*batch, limit,
// width]. Without updates, the result counts the ids.
#include "base/registry.h"
#include "engines/reduce/operands.h"
#include "ops/scatter_reduce/plan.h"

namespace gatherops {
namespace {

Targets targets_of(const Call& call, const Dims& batch, int32_t limit) {
  const Buffer& ids = call.operands[0];
  const int64_t count = ids.dim32(batch.size());
  return {ids.expect_int32(ids.shape),
          ids.map(batch, {count}),
          count,
          limit,
          int32_t(clamp(call.attribute("wrap"), 0, INT32_MAX)),
          int32_t(clamp(call.attribute("low"), INT32_MIN, INT32_MAX)),
          int32_t(clamp(call.attribute("high"), INT32_MIN, INT32_MAX))};
}

void scatter_reduce(Call& call) {
  const auto [updates] = call.take_optional("updates");
  call.expect_counts(1, 1, 1);
  const Buffer& out = call.results[0];
  const int64_t axis = std::ssize(out.shape) - 2;
  const Dims batch = out.dims(0, axis);
  const Targets targets = targets_of(call, batch, out.dim32(axis));
  const int64_t width = out.dim32(axis + 1);
  const ScatterReduce p{product(batch),
                        targets,
                        width,
                        reduction_of(call),
                        out.key_type(),
                        updates ? updates->batched(batch, {targets.count, width}) : Batched{},
                        out.expect(updates ? updates->type : kInt32, out.shape),
                        call.scratch(1)};
  require(updates || (p.reduction == Reduction::kSum && width == 1), "counts are sums of single ones");
  require(!p.adds_floats() || p.type.bytes < 8, "a sum takes no float64");
  require(targets.count > 0 && out.bytes() > 0, "the ids or the result are empty");
  run(p, call.backend);
}

const Handler kScatterReduce("gatherops_scatter_reduce_v1", scatter_reduce);
const ScratchFormula kScatterReduceScratch("scatter_reduce", scattering::scratch_size);

}  // namespace
}  // namespace gatherops
